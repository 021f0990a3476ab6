//! The image's `with-pod-flags`, with a file in place of the command line of process 1.

use lab::{Folder, Launch};

use crate::scene::{Scene, assert_mentions, binary};

#[test]
fn given_flags_replace_the_pods_and_the_others_stay() {
    let (scene, folder) = (Scene::new(), Folder::new("pod"));
    scene.add("web", &["198.18.0.1"]);
    let pod = [
        "catalog-sync",
        "sync-catalog",
        &format!("-kubeconfig={}", scene.kubernetes.kubeconfig()),
        &format!("-addresses=127.0.0.1:{}", scene.consul.ports.http),
        &format!("-grpc-port={}", scene.consul.ports.grpc),
        &format!("-allow-k8s-namespace={}", scene.namespace),
        "-consul-service-prefix",
        "old-",
        "-to-k8s=false",
    ];
    let script = include_str!("../../deploy/image/with-pod-flags")
        .replace("/proc/1/cmdline", &folder.write("cmdline", pod.join("\0")))
        .replace("exec catalog-sync", &format!("exec {}", binary().display()));
    let script = folder.write("with-pod-flags", script);
    let plan = |flags: &[&str]| Launch::new("/bin/sh").args([&script, "plan"]).args(flags).run().stdout;

    assert_mentions(&plan(&[]), &["old-web"]);
    assert_mentions(&plan(&["--Consul-Service-Prefix", "new-"]), &["new-web"]);
    assert_mentions(&plan(&["-allow-k8s-namespace=another", "-owner-id="]), &["No changes"]);
}
