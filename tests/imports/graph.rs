//! Reads which source file uses which, outside tests.
//!
//! A name counts for the file that defines it, so a re-export neither hides an import nor is one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use proc_macro2::{TokenStream, TokenTree};
use syn::{Attribute, Item, ItemMacro, ItemMod, ItemUse, UseTree, Visibility, visit::Visit};

/// For each file's module, such as `runs::judge`, the modules whose names it uses.
pub type Graph = BTreeMap<String, BTreeSet<String>>;

/// The segments of a Rust path.
type Segments = Vec<String>;

/// What one source file declares and mentions, with paths as they are written.
#[derive(Default)]
struct Module {
    /// The modules that it declares in files of their own.
    children: Vec<String>,
    /// The names of its own items, and every word in a macro that stands for items.
    declared: BTreeSet<String>,
    /// The names that `use` binds, which its children and other modules can import in turn.
    bound: BTreeMap<String, Segments>,
    /// The modules that it re-exports with `*`.
    globs: Vec<Segments>,
    mentioned: Vec<Segments>,
}

/// The graph of the library whose `lib.rs` is in `directory`.
pub fn read(directory: &Path) -> Graph {
    let mut library = Library::default();
    library.load(directory, Vec::new());
    let mut graph = Graph::new();
    for (name, module) in &library.modules {
        let used = module.mentioned.iter().filter_map(|path| library.resolve(name, path));
        graph.insert(name.join("::"), used.filter(|used| used != name).map(|used| used.join("::")).collect());
    }
    graph
}

#[derive(Default)]
struct Library {
    modules: BTreeMap<Segments, Module>,
}

impl Library {
    fn load(&mut self, root: &Path, name: Segments) {
        let stem = root.join(name.join("/"));
        let files = [stem.join("lib.rs"), stem.join("mod.rs"), stem.with_extension("rs")];
        let file = files.iter().find(|file| file.exists()).unwrap_or_else(|| panic!("{name:?} has no file"));
        let syntax = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap();
        let mut module = Module::default();
        module.visit_file(&syntax);
        for child in &module.children {
            self.load(root, [&name[..], std::slice::from_ref(child)].concat());
        }
        self.modules.insert(name, module);
    }

    /// The module that defines what `path` names in the module `from`; `None` for another crate's name.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let first = path.first()?;
        let is_ours =
            ["crate", "self", "super"].contains(&first.as_str()) || self.modules[from].children.contains(first);
        if is_ours { self.follow(from, path) } else { None }
    }

    fn follow(&self, at: &[String], path: &[String]) -> Option<Segments> {
        let Some((first, rest)) = path.split_first() else { return Some(at.to_vec()) };
        let module = &self.modules[at];
        match first.as_str() {
            "crate" => self.follow(&[], rest),
            "self" => self.follow(at, rest),
            "super" => self.follow(&at[..at.len().saturating_sub(1)], rest),
            _ if module.children.contains(first) => self.follow(&[at, &path[..1]].concat(), rest),
            _ if module.bound.contains_key(first) => self.resolve(at, &[&module.bound[first], rest].concat()),
            _ => {
                let mut sources = module.globs.iter().filter_map(|glob| self.resolve(at, glob));
                Some(sources.find(|source| self.modules[source].declared.contains(first)).unwrap_or(at.to_vec()))
            }
        }
    }
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_re_export: bool) {
        let name = match tree {
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree, is_re_export));
            }
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, is_re_export);
            }
            UseTree::Glob(_) if is_re_export => return self.globs.push(path),
            UseTree::Glob(_) => return self.mentioned.push(path),
            UseTree::Name(name) => {
                path.push(name.ident.to_string());
                &name.ident
            }
            UseTree::Rename(rename) => {
                path.push(rename.ident.to_string());
                &rename.rename
            }
        };
        if !is_re_export {
            self.mentioned.push(path.clone());
        }
        self.bound.insert(name.to_string(), path);
    }

    /// Finds the paths in a macro's arguments, which `syn` leaves unparsed.
    fn scan(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if colons != 2 {
                self.mention(std::mem::take(&mut path));
            }
            colons = 0;
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => {}
            }
        }
        self.mention(path);
    }

    /// Records a path outside `use`. A single word may as well be a variable, and names no other file.
    fn mention(&mut self, path: Segments) {
        if path.len() > 1 {
            self.mentioned.push(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Mod(item) => (&item.attrs, None),
            Item::Use(item) => (&item.attrs, None),
            _ => (&Vec::new(), None),
        };
        if !attributes.iter().any(is_for_tests) {
            self.declared.extend(name.map(ToString::to_string));
            syn::visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        match item.content {
            Some(_) => {
                let before = self.mentioned.len();
                syn::visit::visit_item_mod(self, item);
                // In an inline module, the first `super` is this file.
                for path in self.mentioned[before..].iter_mut().filter(|path| path[0] == "super") {
                    path[0] = "self".into();
                }
            }
            None => self.children.push(item.ident.to_string()),
        }
    }

    fn visit_item_macro(&mut self, item: &ItemMacro) {
        self.declared.extend(item.mac.tokens.clone().into_iter().map(|token| token.to_string()));
        self.visit_macro(&item.mac);
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    /// Skips the `super` and `crate` of `pub(…)`, which import nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.mention(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }
}

/// Whether the attribute is `#[cfg(test)]`, or takes its module from outside the sources.
fn is_for_tests(attribute: &Attribute) -> bool {
    let is_cfg_test = |list: &syn::MetaList| list.path.is_ident("cfg") && list.tokens.to_string() == "test";
    attribute.path().is_ident("path") || attribute.meta.require_list().is_ok_and(is_cfg_test)
}
