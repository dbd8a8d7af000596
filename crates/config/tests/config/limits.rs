//! Files that are too large, too deep, or that grow when read. Without its limit, each would exhaust the machine.

use kadm_config::yaml::{self, MAX_BYTES};

use crate::support::*;

fn refusal(text: &str) -> String {
    only(load(text).unwrap_err().0).to_string()
}

#[test]
fn the_size_limit_is_16_mib() {
    assert_eq!(refusal(&" ".repeat(MAX_BYTES + 1)), "kubeadm.yaml: the file is over the limit of 16 MiB");
    assert_eq!(yaml::decode(FILE, &vec![b' '; 16 << 20]).unwrap().len(), MAX_BYTES);
}

#[test]
fn the_depth_limit_is_64_in_every_style() {
    let styles: [fn(usize) -> String; 4] = [
        |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth)),
        |depth| format!("{}1{}", "{\"a\": ".repeat(depth), "}".repeat(depth)),
        |depth| format!("{}1", "- ".repeat(depth)),
        |depth| (0..depth.min(500)).map(|level| format!("{}a:\n", " ".repeat(level))).collect(),
    ];
    for nest in styles {
        assert_eq!(yaml::read(FILE, nest(64).as_bytes()).unwrap().len(), 1);
        for depth in [65, 300, 100_000] {
            let message = refusal(&nest(depth));
            assert!(message.contains("limit of 64 levels"), "{message}");
        }
    }
}

#[test]
fn aliases_cannot_get_round_the_depth_limit() {
    let chain: String = (1..100).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    assert_eq!(
        refusal(&format!("a0: &a0 x\n{chain}")),
        "kubeadm.yaml:65: values are nested over the limit of 64 levels"
    );
}

#[test]
fn an_alias_bomb_is_refused() {
    let copies = |n: usize, count: usize| format!("*a{n}, ").repeat(count);
    let levels =
        |level: &dyn Fn(usize) -> String| format!("a0: &a0 {{k: v}}\n{}", (1..30).map(level).collect::<String>());
    let lists = levels(&|n| format!("a{n}: &a{n} [{}]\n", copies(n - 1, 9)));
    let merges = levels(&|n| format!("a{n}: &a{n} {{<<: *a{0}, k{n}: [{1}]}}\n", n - 1, copies(n - 1, 9)));
    let wide = format!("a0: &a0 {}\nb: [{}]", "x".repeat(100_000), copies(0, 1000));
    for bomb in [lists, merges, wide] {
        assert!(refusal(&bomb).ends_with("expand past the limit of 16 MiB"));
    }
}

#[test]
fn an_alias_inside_its_own_anchor_is_refused() {
    assert_refused("a: &a\n  b: *a", 2, "", &["alias"]);
}
