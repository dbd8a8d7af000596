//! `render` and `init --assets`.

use anyhow::Result;
use xtask::lab;

use crate::support::*;

/// The custom resource comes first in the file, and needs both of the others.
const OWN: &str = "\
apiVersion: lab.test/v1
kind: Goose
metadata: {name: first, namespace: own}
---
apiVersion: v1
kind: Pod
metadata: {name: keeper-0, namespace: own}
spec:
  tolerations: [{operator: Exists}]
  containers: [{name: main, image: 'lab.test/busybox:1', command: [sleep, '1000']}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: geese.lab.test}
spec:
  group: lab.test
  scope: Namespaced
  names: {kind: Goose, plural: geese}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: v1
kind: Namespace
metadata: {name: own}
";

#[test]
#[ignore = "it is long; `cargo xtask sweep` runs it"]
fn a_rendered_folder_boots_with_its_edits_and_the_users_manifests() -> Result<()> {
    let lab = lab!()?;
    let [cp, elsewhere] = lab.add_nodes(["cp1", "w1"])?;
    elsewhere.partition()?;
    elsewhere.ok("kadm render --config cluster.yaml --node-name cp1 --apiserver-advertise-address 10.77.0.11 --out out; tar -cf out.tar out")?;
    cp.write("/root/out.tar", elsewhere.read_bytes("/root/out.tar")?)?;
    cp.ok("tar -xf out.tar
               sed -i 's/--leader-elect=true/&\\n    - --profiling=false/' out/root/etc/kubernetes/manifests/kube-scheduler.yaml
               sed -i 's/minReadySeconds: 5/minReadySeconds: 4/' out/workloads/self-hosted-kube-apiserver.yaml")?;
    let command = "kadm init --assets out --required-pods own/keeper";
    cp.write("/root/out/manifests/own.yaml", OWN.replace("kind: Pod\n", ""))?;
    refuses(&cp, command, 3, &["out/manifests/own.yaml:5: this object needs `kind`"])?;

    cp.write("/root/out/manifests/own.yaml", OWN)?;
    cp.ok(command)?;
    assert_eq!(
        cp.ok("kubectl -n own get pod keeper-0 -o jsonpath={.status.phase}; kubectl -n own get geese -o name")?,
        "Runninggoose.lab.test/first"
    );
    cp.ok("cmp out/root/etc/kubernetes/pki/ca.key /etc/kubernetes/pki/ca.key; kubectl --kubeconfig out/root/etc/kubernetes/admin.conf get node cp1")?;
    system(&cp, &format!("get {SCHEDULER} -o yaml | grep -e --profiling=false"))?;
    assert_eq!(system(&cp, &format!("get {API_SERVER} -o jsonpath={{.spec.minReadySeconds}}"))?, "4");

    // A folder of nothing but manifests works too.
    cp.write("/root/plain/map.json", r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plain"}}"#)?;
    cp.ok("kadm init --assets plain; kubectl get configmap plain").map(drop)
}
