go: {/ctrlmesh-proxy: cmd/ctrlmesh-proxy}
entrypoint: [/ctrlmesh-proxy]
# For the init container, which picks between iptables-nft and iptables-legacy.
debs: [iptables]
links:
  /usr/sbin/iptables: xtables-nft-multi
  /usr/sbin/ip6tables: xtables-nft-multi
# The sidecar verifies the servers of outbound calls.
publicCAs: true
