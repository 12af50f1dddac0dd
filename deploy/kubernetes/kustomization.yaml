# kubectl create secret generic streamd --from-literal=token="$(openssl rand -hex 24)"
# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
labels:
  - pairs: {app.kubernetes.io/name: streamd}
    includeSelectors: true
images:
  - name: streamd
    newName: streamd # where you pushed the image
    newTag: 0.1.0
# The generated name holds a hash of the file, so an edit rolls the pods.
configMapGenerator:
  - name: streamd
    files: [streamd.yaml]
