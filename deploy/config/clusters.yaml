clusterGroupMetadata:
  primaryClusterName: cluster0
  clusterGroup:
    cluster0: {initialFailoverVersion: 0, rpcAddress: "tenuto:7833"}
    cluster1: {initialFailoverVersion: 1, rpcAddress: "tenuto-secondary:7833"}
