prepare: ln -sf "$(hack/tool kube-controller-manager)" .build/kube-controller-manager
binaries: {/kube-controller-manager: .build/kube-controller-manager}
entrypoint: [/kube-controller-manager]
