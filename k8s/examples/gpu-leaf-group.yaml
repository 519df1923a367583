# A job whose pods all run under one set of leaf switches, and that starts again if a rail dies.
# Needs the class and the template of gpu-rails.yaml, LLDP on the switches, and nicbus's controller.
#   kubectl get pods -l job-name=gpu-leaf-group -o wide; kubectl get nodes -L dra.net/leaf-group
apiVersion: batch/v1
kind: Job
metadata:
  name: gpu-leaf-group
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  podFailurePolicy:
    rules:
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
  template:
    spec:
      restartPolicy: Never
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: dra.net/leaf-group
            labelSelector: {matchLabels: {job-name: gpu-leaf-group}}
      resourceClaims:
      - {name: rails, resourceClaimTemplateName: rails}
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          claims: [{name: rails}]
      terminationGracePeriodSeconds: 1
