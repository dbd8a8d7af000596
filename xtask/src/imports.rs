//! Finds the files of a crate that import each other.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::Result;
use syn::{
    Item, UseTree, Visibility,
    visit::{self, Visit},
};

use crate::files;

type Module = Vec<String>;

#[derive(Default)]
struct File {
    /// What each name that it passes on stands for.
    exports: BTreeMap<String, Module>,
    /// The paths that it uses, as they are written.
    paths: Vec<Module>,
}

fn leaves(tree: &UseTree, start: Module) -> Vec<Module> {
    let longer = |name: &syn::Ident| [start.clone(), vec![name.to_string()]].concat();
    match tree {
        UseTree::Path(it) => leaves(&it.tree, longer(&it.ident)),
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => vec![longer(ident)],
        UseTree::Glob(_) => vec![start],
        UseTree::Group(group) => group.items.iter().flat_map(|it| leaves(it, start.clone())).collect(),
    }
}

impl Visit<'_> for File {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(it) if matches!(it.vis, Visibility::Inherited) => self.paths.extend(leaves(&it.tree, Vec::new())),
            Item::Use(it) => self
                .exports
                .extend(leaves(&it.tree, Vec::new()).into_iter().filter_map(|path| Some((path.last()?.clone(), path)))),
            Item::Mod(it) if it.ident == "tests" => {}
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths
            .extend((path.segments.len() > 1).then(|| path.segments.iter().map(|it| it.ident.to_string()).collect()));
        visit::visit_path(self, path);
    }
}

fn read(path: &Path, module: Module, found: &mut BTreeMap<Module, String>) -> Result<()> {
    for entry in files::entries(path) {
        let name = entry.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let inner = module
            .iter()
            .cloned()
            .chain((!["lib", "main", "mod"].contains(&name.as_str())).then(|| name.clone()))
            .collect();
        match entry.extension() {
            _ if name == "tests" => {}
            Some(end) if end == "rs" => drop(found.insert(inner, files::read_text(&entry)?)),
            _ => read(&entry, inner, found)?,
        }
    }
    Ok(())
}

/// The file that defines what `path` names in the file `from`.
fn resolve(all: &BTreeMap<Module, File>, from: &Module, path: &[String]) -> Module {
    let Some((first, rest)) = path.split_first() else { return from.clone() };
    let inner = [from.clone(), vec![first.clone()]].concat();
    match (first.as_str(), all.get(from).and_then(|file| file.exports.get(first))) {
        ("crate", _) => resolve(all, &Vec::new(), rest),
        ("super", _) => resolve(all, &from[..from.len().saturating_sub(1)].to_vec(), rest),
        ("self", _) => resolve(all, from, rest),
        _ if all.contains_key(&inner) => resolve(all, &inner, rest),
        (_, Some(original)) if original[0] != *first => resolve(all, from, original),
        _ => from.clone(),
    }
}

/// Each group of files of which every one leads to every other.
fn cycles_among(sources: BTreeMap<Module, String>) -> Result<BTreeSet<String>> {
    let parse = |(module, text): (Module, String)| {
        let mut file = File::default();
        file.visit_file(&syn::parse_file(&text)?);
        Ok((module, file))
    };
    let all = sources.into_iter().map(parse).collect::<Result<BTreeMap<_, _>>>()?;
    let reach = |start: &Module| {
        let (mut reached, mut next) = (BTreeSet::new(), vec![start.clone()]);
        while let Some(from) = next.pop() {
            let used = all.get(&from).into_iter().flat_map(|file| &file.paths).map(|path| resolve(&all, &from, path));
            next.extend(used.filter(|it| *it != from && reached.insert(it.clone())));
        }
        reached
    };
    let reaches: BTreeMap<_, _> = all.keys().map(|module| (module, reach(module))).collect();
    let group = |module: &Module| {
        reaches[module]
            .iter()
            .filter(|it| reaches.get(it).is_some_and(|back| back.contains(module)))
            .map(|it| it.join("::"))
            .collect::<Vec<_>>()
    };
    Ok(all.keys().map(group).filter(|group| !group.is_empty()).map(|group| format!("[{}]", group.join(", "))).collect())
}

pub fn cycles(source: &Path) -> Result<BTreeSet<String>> {
    let mut found = BTreeMap::new();
    read(source, Vec::new(), &mut found).and_then(|()| cycles_among(found))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cycle_is_found_through_a_name_that_is_passed_on() {
        let cycles = |second: &str| {
            let files =
                [(vec![], "pub use a::A;"), (vec!["a".into()], "fn f() { crate::b::g() }"), (vec!["b".into()], second)];
            Vec::from_iter(super::cycles_among(files.map(|(module, text)| (module, text.into())).into()).unwrap())
        };
        assert_eq!(cycles("use crate::{A, Other};"), ["[a, b]"]);
        assert_eq!(cycles("use std::a::A;"), [""; 0]);
    }
}
