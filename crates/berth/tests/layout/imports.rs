//! Reads a crate's source and lists which module uses an item of which.
//!
//! It sees paths, not types, so a method call does not count as a use of the module with the `impl`.

use std::{collections::BTreeMap, fs, mem, path::Path};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::{Attribute, ItemMod, ItemUse, UseTree, Visibility, visit::Visit};

/// A module's path from the crate's root, starting with `crate`.
pub(crate) type ModulePath = Vec<String>;

/// Module `from` names `item`, which module `to` defines.
pub(crate) struct Import {
    pub(crate) from: ModulePath,
    pub(crate) to: ModulePath,
    pub(crate) item: String,
}

/// The imports of the crate whose root file holds `source`, and whose other files are in `folder`.
/// Modules under `#[cfg(test)]` are left out.
pub(crate) fn of_crate(source: &str, folder: &Path) -> Vec<Import> {
    let mut reader = Reader { folder, current: vec!["crate".into()], modules: BTreeMap::new() };
    reader.read(source);
    let mut imports = Vec::new();
    for (from, module) in &reader.modules {
        for path in &module.paths {
            if let Some((to, Some(item))) = reader.resolve(from, path, 0) {
                imports.push(Import { from: from.clone(), to, item });
            }
        }
    }
    imports
}

#[derive(Default)]
struct Module {
    /// The path behind each name that a `use` brings in.
    names: BTreeMap<String, Vec<String>>,
    /// Every path that the module mentions, except its re-exports of its children's items.
    paths: Vec<Vec<String>>,
}

struct Reader<'a> {
    folder: &'a Path,
    current: ModulePath,
    modules: BTreeMap<ModulePath, Module>,
}

impl Reader<'_> {
    fn read(&mut self, source: &str) {
        let file = syn::parse_file(source).unwrap_or_else(|error| panic!("{:?}: {error}", self.current));
        self.module();
        self.visit_file(&file);
    }

    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn add_use(&mut self, mut path: Vec<String>, tree: &UseTree, is_public: bool) {
        let (last, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_public);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree, is_public));
            }
            UseTree::Name(name) => (name.ident.to_string(), None),
            UseTree::Rename(name) => (name.ident.to_string(), Some(name.rename.to_string())),
            UseTree::Glob(_) => ("*".into(), None),
        };
        if last != "self" {
            path.push(last.clone());
        }
        // Names are not followed through a glob, so a glob always counts as a use.
        if !is_public || last == "*" || path[0] == "crate" || path[0] == "super" {
            self.module().paths.push(path.clone());
        }
        self.module().names.insert(rename.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }

    /// The module that defines `path` as written in `from`, and the item's name unless `path` is a module.
    /// A local variable or another crate's item resolves to `from` itself, or to `None`.
    fn resolve(&self, from: &[String], path: &[String], depth: u8) -> Option<(ModulePath, Option<String>)> {
        let mut at = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            let is_child = self.modules.contains_key(&child);
            match (name.as_str(), self.modules[&at].names.get(name)) {
                ("crate", _) => at.truncate(1),
                ("super", _) => at.truncate(at.len() - 1),
                ("self", _) => {}
                // `use anyhow::anyhow` would be followed for ever.
                _ if depth > 8 => return None,
                // A function may have its module's name. The last segment is then the function.
                (_, Some(target)) if !is_child || index + 1 == path.len() => {
                    match self.resolve(&at, target, depth + 1)? {
                        (module, None) => at = module,
                        item => return Some(item),
                    }
                }
                _ if is_child => at = child,
                _ => return Some((at, Some(name.clone()))),
            }
        }
        Some((at, None))
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| {
        list.path.is_ident("cfg")
            && ["test", "any(test,fuzzing)"].contains(&list.tokens.to_string().replace(' ', "").as_str())
    })
}

impl Visit<'_> for Reader<'_> {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if is_test_only(&module.attrs) {
            return;
        }
        self.current.push(module.ident.to_string());
        if let Some((_, items)) = &module.content {
            self.module();
            items.iter().for_each(|item| self.visit_item(item));
        } else {
            let stem = self.folder.join(self.current[1..].join("/"));
            let source = fs::read_to_string(stem.with_extension("rs"))
                .or_else(|_| fs::read_to_string(stem.join("mod.rs")));
            self.read(&source.unwrap_or_else(|error| panic!("{}: {error}", stem.display())));
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_test_only(&item.attrs) {
            self.add_use(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.module().paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    /// Finds the paths in the arguments of a macro or an attribute, which `syn` leaves as tokens.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut path, mut continues) = (Vec::new(), false);
        for token in tokens.clone() {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    continues |= mark.spacing() == Spacing::Joint
                }
                token => {
                    if !mem::take(&mut continues) {
                        self.module().paths.push(mem::take(&mut path));
                    }
                    match token {
                        TokenTree::Ident(name) => path.push(name.to_string()),
                        TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                        _ => {}
                    }
                }
            }
        }
        self.module().paths.push(path);
    }
}
