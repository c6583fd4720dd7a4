# Limits that a running server takes up within seconds of an edit.
frontend.domainrps:
  - value: 100
    constraints: {domainName: samples-domain}
