# Starts an etcd service that wants client certificates, and that serves gRPC and HTTP on different ports.
mkdir -p /srv/etcd
cd /srv/etcd
new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
$new -subj /CN=etcd-ca -keyout ca.key -out ca.crt
$new -subj /CN=member -keyout member.key -out member.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:false -addext subjectAltName=IP:10.77.0.11
systemd-run --service-type=notify /releases/forky/usr/bin/etcd --data-dir /var/lib/outside-etcd \
    --listen-client-urls https://10.77.0.11:2379 --advertise-client-urls https://10.77.0.11:2379 \
    --listen-client-http-urls https://10.77.0.11:2479 \
    --client-cert-auth --trusted-ca-file $PWD/ca.crt --cert-file $PWD/member.crt --key-file $PWD/member.key
