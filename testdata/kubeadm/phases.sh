# Usage: phases.sh TOOL CONFIG
# Runs every phase that needs no cluster on an emptied lab node, and packs what it wrote into /tmp/written.tar.
tool=$1 config=$2
rm -rf /etc/kubernetes /var/lib/kubelet/* /var/lib/etcd /srv/* /printed
sed -i /^kubeadm-/d /etc/passwd /etc/group
mkdir -p /printed /stand-in

# The kubelet must not start, or it would run the pods.
ln -sf /bin/true /stand-in/systemctl
PATH=/stand-in:$PATH

# kubeadm starts a kubeconfig's certificate when its CA starts, so the time that the other keys take would count as
# lifetime. Its kubeconfigs are therefore begun as soon as the CA exists.
if [ "$tool" = /usr/bin/kubeadm ]; then
    $tool init phase certs all --config "$config" &
    certs=$!
    while kill -0 $certs 2>/dev/null && [ -z "$(find /etc/kubernetes /srv -name apiserver.crt 2>/dev/null)" ]; do sleep 0.05; done
    $tool init phase kubeconfig all --config "$config"
    wait $certs
    phases=()
else
    phases=("certs all" "kubeconfig all")
fi
for phase in "${phases[@]}" "etcd local" "control-plane all" kubelet-start; do
    $tool init phase $phase --config "$config"
done
for addon in coredns kube-proxy; do
    $tool init phase addon $addon --print-manifest --config "$config" >/printed/$addon.yaml
    # kubeadm mixes its progress into the manifest, and forgets a line break after it.
    sed -i -e '/^\[patches\]/d' -e 's/^---apiVersion/---\napiVersion/' /printed/$addon.yaml
done
$tool config images list --config "$config" >/printed/images
sed -n /^kubeadm-/p /etc/passwd /etc/group >/printed/accounts
if [ -e /var/lib/etcd ]; then stat -c "%a %u:%g" /var/lib/etcd >/printed/etcd-data; fi
tar -C / -cf /tmp/written.tar etc/kubernetes var/lib/kubelet srv printed
