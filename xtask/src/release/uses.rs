//! For each public item, lines of Rust that rely on all that the item promises.

use std::collections::BTreeSet;

use rustdoc_types::{
    Attribute, Enum, Function, Generics, Id, Impl, Item, ItemEnum, StructKind, Trait, Type,
    VariantKind,
};

use super::{
    exports::{Definition, Export, Exports},
    syntax::{Parameters, Syntax, join, unsupported},
};

/// rustdoc lists these, but stable Rust cannot name them.
const UNSTABLE_TRAITS: [&str; 3] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin"];

/// The lines for every public path of `library`, and for every `impl` in it.
pub(super) fn of(exports: &Exports, library: &str) -> BTreeSet<String> {
    let syntax = Syntax { exports, library, this: "Self", elided: "" };
    let mut lines = BTreeSet::new();
    for Export { path, definition } in exports.of(library) {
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

/// If all that an `async fn` is given can cross threads, so can its future. Its signature does
/// not say so, and users rely on it.
fn spawning(mut parameters: Parameters, inputs: &str, call: &str) -> String {
    for predicate in &mut parameters.predicates {
        if predicate.ends_with("::Future") {
            predicate.push_str("<Output: Send>");
        }
    }
    let shareable: Vec<_> =
        parameters.types.iter().map(|name| format!("{name}: Send + Sync")).collect();
    parameters.predicates.extend(shareable);
    let inputs = inputs.replace("impl ", "impl Send + Sync + ");
    let inputs = inputs.replace("IntoIterator<", "IntoIterator<IntoIter: Send, ");
    function(&parameters, &format!("({inputs}) -> impl Send"), call)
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
            ItemEnum::Trait(_) => Vec::new(),
            _ => vec![unsupported(path) + ";"],
        }
    }

    /// Two paths must stay one type, or values could not pass from crate to crate.
    fn same_type(self, path: &str, generics: &Generics, other: impl Fn(&str) -> String) -> String {
        let parameters = self.parameters(&Parameters::default(), generics);
        let arguments = parameters.declaration();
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

    /// A function with the released signature that passes its arguments on.
    fn calls(self, path: &str, outer: &Parameters, callee: &Function) -> Vec<String> {
        let mut parameters = self.parameters(outer, &callee.generics);
        let arguments = join((0..callee.sig.inputs.len()).map(|index| format!("a{index}")), ", ");
        let call = format!("{path}{}({arguments})", parameters.turbofish(outer));

        // Only a method's result can borrow from `self` without saying so.
        let borrows_self = matches!(
            callee.sig.inputs.first(),
            Some((name, Type::BorrowedRef { lifetime: None, .. })) if name == "self"
        );
        let of_self = Self { elided: if borrows_self { "'this" } else { "" }, ..self };
        parameters.lifetimes.extend(borrows_self.then(|| "'this".into()));
        let inputs = callee.sig.inputs.iter().enumerate().map(|(index, (_, type_))| {
            format!("a{index}: {}", if index == 0 { of_self } else { self }.type_(type_))
        });
        let inputs = join(inputs, ", ");
        let signature = format!("({inputs}){}", of_self.returning(callee.sig.output.as_ref()));
        if callee.header.is_async {
            let awaiting = function(&parameters, &signature, &format!("{call}.await"));
            vec![format!("async {awaiting}"), spawning(parameters, &inputs, &call)]
        } else {
            let constness = if callee.header.is_const { "const " } else { "" };
            vec![format!("{constness}{}", function(&parameters, &signature, &call))]
        }
    }

    fn impl_block(self, block: &Impl) -> Vec<String> {
        let is_hidden = matches!(&block.for_, Type::ResolvedPath(path) if self.exports.path(self.library, path.id).is_none());
        // A blanket impl's copy on each type follows from the rest.
        if block.blanket_impl.is_some() || block.is_negative || is_hidden {
            return Vec::new();
        }
        let in_bounds = Syntax { elided: "'static", ..self };
        let this = in_bounds.type_(&block.for_);
        let (syntax, in_bounds) =
            (Syntax { this: &this, ..self }, Syntax { this: &this, ..in_bounds });
        let mut parameters = syntax.parameters(&Parameters::default(), &block.generics);
        if block.is_synthetic {
            parameters.predicates.extend(self.own_predicates(&block.for_));
        }
        let Some(implemented) = &block.trait_ else {
            return self
                .items(&block.items)
                .flat_map(|item| syntax.member(&parameters, item))
                .collect();
        };
        if UNSTABLE_TRAITS.contains(&implemented.path.as_str()) {
            return Vec::new();
        }
        let bindings = self.items(&block.items).filter_map(|item| match &item.inner {
            ItemEnum::AssocType { type_: Some(type_), .. } => {
                Some(format!("{} = {}", item.name.as_ref()?, in_bounds.type_(type_)))
            }
            _ => None,
        });
        let mut demanding = parameters.clone();
        demanding
            .predicates
            .push(format!("{this}: {}", in_bounds.path_with(implemented, bindings.collect())));
        let demand = function(&demanding, "()", "");
        if parameters.declaration().is_empty() {
            // A bound with no parameters in it is checked where it stands.
            return vec![demand];
        }
        let turbofish = parameters.turbofish(&Parameters::default());
        vec![function(&parameters, "()", &format!("{demand} f{turbofish}()"))]
    }

    /// The bounds in a struct's definition, which rustdoc leaves out of its auto traits' impls.
    fn own_predicates(self, type_: &Type) -> Vec<String> {
        let Type::ResolvedPath(path) = type_ else { return Vec::new() };
        match self.items(&[path.id]).next().map(|item| &item.inner) {
            Some(ItemEnum::Struct(structure)) => {
                self.parameters(&Parameters::default(), &structure.generics).predicates
            }
            _ => Vec::new(),
        }
    }

    fn member(self, outer: &Parameters, item: &Item) -> Vec<String> {
        let path =
            format!("<{}>::{}", self.this, identifier(item.name.as_deref().unwrap_or_default()));
        match &item.inner {
            ItemEnum::Function(method) => self.calls(&path, outer, method),
            ItemEnum::AssocConst { type_, .. } => {
                vec![format!("const C: {} = {path};", self.type_(type_))]
            }
            _ => vec![unsupported(&path) + ";"],
        }
    }

    /// Implements a trait as a user might: with every item, and with only the required ones.
    fn implementations(self, path: &str, definition: &Trait) -> Vec<String> {
        let mut parameters = self.parameters(&Parameters::default(), &definition.generics);
        let bound = format!("{path}{}", parameters.declaration());
        parameters.types.push("Inner".into());
        parameters.predicates.push(format!("Inner: {bound}"));

        let supertraits = Syntax { this: "Inner", ..self }.bounds(&definition.bounds);
        let mut lines = Vec::new();
        if !supertraits.is_empty() {
            let signature = format!("(x: Inner) -> impl Sized + {supertraits}");
            lines.push(function(&parameters, &signature, "x"));
            parameters.predicates.push(format!("Self: {}", self.bounds(&definition.bounds)));
        }
        let has_types = self
            .items(&definition.items)
            .any(|item| matches!(item.inner, ItemEnum::AssocType { .. }));
        if definition.is_dyn_compatible && !has_types && definition.generics.params.is_empty() {
            lines.push(format!("fn f(_: &dyn {path}) {{}}"));
        }
        // A blanket impl leaves users none to write, but they can still call its methods.
        let is_blanket = |item: &Item| {
            matches!(&item.inner, ItemEnum::Impl(Impl { for_: Type::Generic(_), .. }))
        };
        if self.items(&definition.implementations).any(is_blanket) {
            parameters.predicates.retain(|predicate| !predicate.starts_with("Self"));
            let through_inner = format!("Inner as {bound}");
            let callable = self.items(&definition.items).filter_map(|item| match &item.inner {
                ItemEnum::Function(method) => Some((item.name.as_ref()?, method)),
                _ => None,
            });
            for (name, method) in callable {
                let syntax = Syntax { this: "Inner", ..self };
                lines.extend(syntax.calls(
                    &format!("<{through_inner}>::{name}"),
                    &parameters,
                    method,
                ));
            }
            return lines;
        }
        for only_required in [false, true] {
            let members =
                self.items(&definition.items).filter(|item| !only_required || is_required(item));
            let members = join(members.map(|item| self.delegation(item)), " ");
            let (declaration, clause) = (parameters.declaration(), parameters.clause());
            lines.push(format!("struct S<Inner>(Inner); impl{declaration} {bound} for S<Inner>{clause} {{ {members} }}"));
        }
        lines
    }

    /// A trait's item, for a wrapper that leaves it to `Inner`.
    fn delegation(self, item: &Item) -> String {
        let name = item.name.as_deref().unwrap_or_default();
        match &item.inner {
            ItemEnum::AssocType { .. } => format!("type {name} = Inner::{name};"),
            ItemEnum::AssocConst { type_, .. } => {
                format!("const {name}: {} = Inner::{name};", self.type_(type_))
            }
            ItemEnum::Function(method) => {
                let parameters = self.parameters(&Parameters::default(), &method.generics);
                let (mut inputs, mut arguments) = (Vec::new(), Vec::new());
                for (index, (input, type_)) in method.sig.inputs.iter().enumerate() {
                    let (input, argument) = match input.as_str() {
                        "self" => ("self".into(), "&self.0".into()),
                        _ => (format!("a{index}"), format!("a{index}")),
                    };
                    inputs.push(format!("{input}: {}", self.type_(type_)));
                    arguments.push(argument);
                }
                format!(
                    "fn {name}{}({}){}{} {{ Inner::{name}({}) }}",
                    parameters.declaration(),
                    inputs.join(", "),
                    self.returning(method.sig.output.as_ref()),
                    parameters.clause(),
                    join(arguments, ", "),
                )
            }
            _ => unsupported(name) + ";",
        }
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

fn is_required(item: &Item) -> bool {
    match &item.inner {
        ItemEnum::Function(method) => !method.has_body,
        ItemEnum::AssocConst { value, .. } => value.is_none(),
        _ => true,
    }
}
