//! For each public item, lines of Rust that rely on all that the item promises.

mod calls;
mod impls;

use std::collections::BTreeSet;

use rustdoc_types::{Attribute, Enum, Generics, Id, Item, ItemEnum, StructKind, VariantKind};

use super::{
    exports::{Definition, Export, Exports},
    syntax::{Parameters, Syntax, unsupported},
};

/// The lines for every public path of `library`, and for every `impl` in it.
pub(super) fn of(exports: &Exports, library: &str) -> BTreeSet<String> {
    let syntax = Syntax { exports, library, this: "Self", elided: "" };
    let mut lines = BTreeSet::new();
    for Export { path, definition, foreign_type } in exports.of(library) {
        lines.extend(foreign_type.map(|same| scoped(format!("fn f(x: {path}) -> {same} {{ x }}"))));
        lines.insert(format!("use {path} as _;"));
        if let Some(Definition { library, item }) = definition {
            lines.extend(Syntax { library, ..syntax }.item(&path, item).into_iter().map(scoped));
        }
    }
    for item in exports.documentation(library).index.values() {
        if let ItemEnum::Impl(block) = &item.inner {
            lines.extend(syntax.impl_block(block).into_iter().map(scoped));
        }
    }
    lines
}

/// Lets every line use the same names.
fn scoped(items: String) -> String {
    format!("const _: () = {{ {items} }};")
}

fn function(parameters: &Parameters, signature: &str, body: &str) -> String {
    format!("fn f{}{signature}{} {{ {body} }}", parameters.declaration(), parameters.clause())
}

impl<'a> Syntax<'a> {
    fn item(self, path: &str, item: &Item) -> Vec<String> {
        let is_home = self.name(item.id) == path;
        match &item.inner {
            ItemEnum::Module(_) => Vec::new(),
            ItemEnum::Function(free) => self.calls(path, &Parameters::default(), free),
            ItemEnum::Constant { type_, .. } => {
                vec![format!("const C: {} = {path};", self.type_(type_))]
            }
            ItemEnum::TypeAlias(alias) => {
                vec![self.same_type(path, &alias.generics, |_| self.type_(&alias.type_))]
            }
            ItemEnum::Struct(rustdoc_types::Struct { generics, .. })
            | ItemEnum::Enum(Enum { generics, .. })
                if !is_home =>
            {
                vec![self.same_type(path, generics, |arguments| self.name(item.id) + arguments)]
            }
            ItemEnum::Struct(structure) => {
                let (fields, is_whole) = match &structure.kind {
                    StructKind::Unit => (Vec::new(), true),
                    StructKind::Tuple(fields) => positional(fields),
                    StructKind::Plain { fields, has_stripped_fields } => {
                        (fields.clone(), !has_stripped_fields)
                    }
                };
                let shape = Shape { path, fields, is_whole: is_whole && is_exhaustive(item) };
                self.fields(path, &structure.generics, &shape)
            }
            ItemEnum::Enum(enumeration) => self.variants(path, enumeration, is_exhaustive(item)),
            ItemEnum::Trait(definition) if is_home => self.implementations(path, definition),
            ItemEnum::Trait(definition) => {
                let mut parameters = self.parameters(&Parameters::default(), &definition.generics);
                let arguments = parameters.arguments();
                parameters.types.push("X".into());
                parameters.predicates.push(format!("X: {}{arguments}", self.name(item.id)));
                vec![function(&parameters, &format!("(x: X) -> impl {path}{arguments}"), "x")]
            }
            _ => vec![unsupported(path) + ";"],
        }
    }

    /// Two paths must stay one type, or values could not pass from crate to crate.
    fn same_type(self, path: &str, generics: &Generics, other: impl Fn(&str) -> String) -> String {
        let parameters = self.parameters(&Parameters::default(), generics);
        let arguments = parameters.arguments();
        function(&parameters, &format!("(x: {path}{arguments}) -> {}", other(&arguments)), "x")
    }

    /// Reads each field of a struct or a variant of `owner`, and builds one if that is allowed.
    fn fields(self, owner: &str, generics: &Generics, shape: &Shape<'_>) -> Vec<String> {
        let parameters = self.parameters(&Parameters::default(), generics);
        let this = format!("{owner}{}", parameters.declaration());
        let typed = Syntax { this: &this, ..self };
        let (path, mut lines, mut inputs, mut values) =
            (shape.path, Vec::new(), Vec::new(), Vec::new());
        for (index, field) in self.items(&shape.fields).enumerate() {
            let (Some(name), ItemEnum::StructField(type_)) = (&field.name, &field.inner) else {
                continue;
            };
            let name = identifier(name);
            let type_ = typed.type_(type_);
            let read = format!("match x {{ {path} {{ {name}: y, .. }} => y, _ => loop {{}} }}");
            lines.push(function(&parameters, &format!("(x: &mut {this}) -> *mut {type_}"), &read));
            inputs.push(format!("a{index}: {type_}"));
            values.push(format!("{name}: a{index}"));
        }
        if shape.is_whole {
            let signature = format!("({}) -> {this}", inputs.join(", "));
            lines.push(function(
                &parameters,
                &signature,
                &format!("{path} {{ {} }}", values.join(", ")),
            ));
        }
        lines
    }

    fn variants(self, path: &str, enumeration: &Enum, is_exhaustive_enum: bool) -> Vec<String> {
        let (mut lines, mut patterns) = (Vec::new(), Vec::new());
        for item in self.items(&enumeration.variants) {
            let (Some(name), ItemEnum::Variant(variant)) = (&item.name, &item.inner) else {
                continue;
            };
            let (pattern, (fields, is_whole)) = match &variant.kind {
                VariantKind::Plain => ("", (Vec::new(), true)),
                VariantKind::Tuple(fields) => ("(..)", positional(fields)),
                VariantKind::Struct { fields, has_stripped_fields } => {
                    (" { .. }", (fields.clone(), !has_stripped_fields))
                }
            };
            let variant = format!("{path}::{name}");
            let shape = Shape { path: &variant, fields, is_whole: is_whole && is_exhaustive(item) };
            lines.extend(self.fields(path, &enumeration.generics, &shape));
            patterns.push(variant + if is_exhaustive(item) { pattern } else { " { .. }" });
        }
        if !is_exhaustive_enum || enumeration.has_stripped_variants {
            patterns.push("_".into());
        }
        let parameters = self.parameters(&Parameters::default(), &enumeration.generics);
        let signature = format!("(x: {path}{})", parameters.declaration());
        lines.push(function(
            &parameters,
            &signature,
            &format!("match x {{ {} => {{}} }}", patterns.join(" | ")),
        ));
        lines
    }

    /// Those that are documented.
    fn items(self, ids: &[Id]) -> impl Iterator<Item = &'a Item> {
        let index = &self.exports.documentation(self.library).index;
        ids.iter().filter_map(|id| index.get(id))
    }
}

/// A struct or a variant.
struct Shape<'a> {
    path: &'a str,
    /// The public ones.
    fields: Vec<Id>,
    /// Whether another crate can build one.
    is_whole: bool,
}

/// protobuf has fields named `type`.
fn identifier(name: &str) -> &str {
    if name == "type" { "r#type" } else { name }
}

/// The public fields of a tuple, and whether that is all of them.
fn positional(fields: &[Option<Id>]) -> (Vec<Id>, bool) {
    (fields.iter().flatten().copied().collect(), fields.iter().all(Option::is_some))
}

fn is_exhaustive(item: &Item) -> bool {
    !item.attrs.contains(&Attribute::NonExhaustive)
}
