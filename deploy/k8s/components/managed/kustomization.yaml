# Your image, your host name and your back ends. Edit every value here.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

images:
  - {name: evalbus, newName: registry.example.com/evalbus, newTag: 0.3.0}

configMapGenerator:
  - name: evalbus
    behavior: merge
    literals:
      - EVALBUS_NATS_URL=tls://nats-0.example.com:4222,tls://nats-1.example.com:4222,tls://nats-2.example.com:4222
      - EVALBUS_NATS_REPLICAS=3
      - EVALBUS_S3_URL=https://s3.example.com
      - EVALBUS_S3_BUCKET=evalbus
      # For single sign-on:
      # - EVALBUS_OIDC_ISSUER=https://id.example.com
      # - EVALBUS_OIDC_CLIENT_ID=evalbus
      # To let administrators delete workspaces:
      # - EVALBUS_WORKSPACE_DELETION=true
      # For Huawei OBS or Tencent COS:
      # - EVALBUS_S3_ADDRESSING=virtual
      # For a private authority, put its certificate in the Secret `evalbus-tls`, and add:
      # - EVALBUS_NATS_CA_FILE=/etc/evalbus/tls/ca.crt
      # - EVALBUS_S3_CA_FILE=/etc/evalbus/tls/ca.crt

patches:
  - target: {kind: Ingress}
    patch: |
      - {op: replace, path: /spec/rules/0/host, value: evalbus.example.com}
      - {op: add, path: /spec/tls, value: [{hosts: [evalbus.example.com], secretName: evalbus-ingress}]}
