# Plays an external CA: signs the requests of `certs generate-csr` with keys that stay in /root/ca.
pki=/etc/kubernetes/pki
mkdir -p /root/ca/etcd $pki/etcd
for ca in ca front-proxy-ca etcd/ca; do
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj "/CN=outside ${ca/\//-}" \
        -keyout /root/ca/$ca.key -out $pki/$ca.crt
done
kubeadm certs generate-csr --config /root/cluster.yaml
kubeadm init phase certs sa --config /root/cluster.yaml

sign() {
    openssl x509 -req -in "$2" -CA $pki/$1.crt -CAkey /root/ca/$1.key -copy_extensions copy -days 30 -out "$3"
}
requests=$(find $pki -name '*.csr')
for request in $requests; do
    case $request in
    *etcd*) ca=etcd/ca ;;
    *front-proxy*) ca=front-proxy-ca ;;
    *) ca=ca ;;
    esac
    sign $ca "$request" "${request%.csr}.crt"
done
for request in /etc/kubernetes/*.conf.csr; do
    sign ca "$request" /tmp/signed.crt
    config="kubectl --kubeconfig ${request%.csr} config"
    $config set-credentials "$($config view -o 'jsonpath={.users[0].name}')" --client-certificate /tmp/signed.crt --embed-certs
done
