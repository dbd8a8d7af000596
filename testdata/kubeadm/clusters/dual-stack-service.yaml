# The lab's pod network is IPv4 only, so the server takes both of its node's addresses.
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  nodeName: w1
  hostNetwork: true
  containers:
  - name: web
    image: lab.test/busybox:1
    command: [sh, -c, "mkdir /www; hostname >/www/hostname; exec httpd -f -p 8080 -h /www"]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ipFamilyPolicy: RequireDualStack
  clusterIP: 10.96.0.80
  clusterIPs: [10.96.0.80, "fd00:96::80"]
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
