# An earlier release, for the upgrade test.
prepare: hack/released
go: {/ctrlmesh-proxy: .build/released/cmd/ctrlmesh-proxy}
entrypoint: [/ctrlmesh-proxy]
debs: [iptables]
links:
  /usr/sbin/iptables: xtables-nft-multi
  /usr/sbin/ip6tables: xtables-nft-multi
