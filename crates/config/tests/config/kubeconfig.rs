//! kubeconfig files, including those given for discovery.

use kadm_config::kubeconfig::{Kubeconfig, Source};

use crate::support::*;

fn file(current: &str, user: &str) -> String {
    format!(
        "current-context: {current}
clusters:
- {{name: other, cluster: {{server: 'https://192.0.2.9'}}}}
- {{name: ours, cluster: {{server: 'https://192.0.2.1:6443', certificate-authority-data: Q0E=}}}}
contexts:
- {{name: work, context: {{cluster: ours, user: me}}}}
- {{name: lost, context: {{cluster: gone, user: me}}}}
- {{name: nobody, context: {{cluster: ours, user: gone}}}}
users:
- {{name: me, user: {{{user}}}}}
"
    )
}

fn read(text: &str) -> Kubeconfig {
    Kubeconfig::parse(FILE, text.as_bytes()).unwrap()
}

#[test]
fn what_is_undefined_is_named() {
    let refusal = |text: &str| Kubeconfig::parse(FILE, text.as_bytes()).err().unwrap();
    assert_problem(&refusal(&file("home", "")), 1, "current-context", &["\"home\"", "work, lost, nobody"]);
    assert_problem(&refusal("\ncurrent-context: home"), 2, "current-context", &["\"home\"", "set-context"]);
    assert_eq!(refusal(&file("lost", "")).to_string(), "kubeadm.yaml: its cluster \"gone\" is not defined");
    assert_eq!(refusal(&file("nobody", "")).to_string(), "kubeadm.yaml: its user \"gone\" is not defined");
    assert!(refusal(&file("''", "")).message.contains("use-context"));
}

#[test]
fn a_client_certificate_without_a_token_is_a_credential() {
    let inline = read(&file("work", "client-certificate-data: Q0VSVA==, client-key-data: S0VZ"));
    assert!(inline.has_credentials());
    assert_eq!((inline.server.as_str(), inline.token), ("https://192.0.2.1:6443", None));
    assert_eq!(inline.certificate, Some(Source::Inline("CERT".into())));
    assert_eq!(inline.key, Some(Source::Inline("KEY".into())));
}

#[test]
fn a_relative_path_starts_at_the_files_folder() {
    let text = file("work", "client-certificate: me.crt, client-key: /keys/me.key");
    let config = Kubeconfig::parse("/etc/join/config", text.as_bytes()).unwrap();
    assert_eq!(config.certificate, Some(Source::File("/etc/join/me.crt".into())));
    assert_eq!(config.key, Some(Source::File("/keys/me.key".into())));
    let other = |user| Kubeconfig::parse("/etc/join/config", file("work", user).as_bytes()).unwrap().other_credentials;
    assert_eq!(other("tokenFile: token")["tokenFile"], "/etc/join/token");
    assert_eq!(other("exec: {command: bin/login}")["exec"]["command"], "/etc/join/bin/login");
    assert_eq!(other("exec: {command: login}")["exec"]["command"], "login");
}

#[test]
fn cluster_info_gives_its_one_cluster_and_no_credentials() {
    let config = read("clusters: [{name: '', cluster: {server: 'https://a:1'}}]\ncontexts: null\ncurrent-context: ''");
    assert_eq!((config.server.as_str(), config.has_credentials()), ("https://a:1", false));
}

#[test]
fn every_kind_of_credential_reads_back() {
    for user in ["token: t", "client-certificate-data: Q0VSVA==, client-key: /k", "exec: {command: login}"] {
        let config = read(&file("work", user));
        assert!(read(&config.to_yaml()) == config, "{user}");
    }
}

#[test]
fn damaged_key_data_is_not_repeated() {
    let text = file("work", "client-key-data: 'S0VZ!'");
    let problem = Kubeconfig::parse(FILE, text.as_bytes()).err().unwrap();
    assert_eq!(problem.message, "its client-key-data is not base64 of PEM text");
}
