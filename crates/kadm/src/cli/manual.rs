//! The manual pages, made from the command line itself.

use std::collections::BTreeMap;

use clap::Command;

use kadm_commands::Persona;

/// Each page's roff, by its file name.
pub fn pages() -> BTreeMap<String, String> {
    let mut command = super::tree(Persona::Kadm).disable_help_subcommand(true);
    command.build();
    let mut pages = BTreeMap::new();
    add(&command, &mut pages);
    pages
}

fn add(command: &Command, pages: &mut BTreeMap<String, String>) {
    let source = concat!("kadm ", env!("CARGO_PKG_VERSION"));
    let (page, mut roff) = (clap_mangen::Man::new(command.clone()).source(source), Vec::new());
    if page.render(&mut roff).is_ok() {
        pages.insert(page.get_filename(), String::from_utf8_lossy(&roff).into_owned());
    }
    command.get_subcommands().filter(|inner| !inner.is_hide_set()).for_each(|inner| add(inner, pages));
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_command_that_users_see_has_a_page_with_its_flags() {
        let pages = super::pages();
        assert!(pages["kadm.1"].contains("kadm\\-init(1)"));
        assert!(pages["kadm-token-create.1"].contains("print\\-join\\-command"));
        assert!(!pages.contains_key("kadm-manual.1"));
    }
}
