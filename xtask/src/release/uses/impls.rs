//! Relying on the release's `impl` blocks, and writing new ones for its traits.

use rustdoc_types::{Impl, Item, ItemEnum, Trait, Type};

use super::{function, identifier};
use crate::release::syntax::{Parameters, Syntax, join, unsupported};

/// rustdoc lists these, but stable Rust cannot name them.
const UNSTABLE_TRAITS: [&str; 3] = ["Freeze", "StructuralPartialEq", "UnsafeUnpin"];

impl Syntax<'_> {
    /// Calls each method of an inherent block, or demands the trait of any other.
    pub(super) fn impl_block(self, block: &Impl) -> Vec<String> {
        let is_hidden = matches!(&block.for_, Type::ResolvedPath(path) if self.exports.path(self.library, path.id).is_none());
        // A blanket impl's copy on each type follows from the rest.
        if block.blanket_impl.is_some() || block.is_negative || is_hidden {
            return Vec::new();
        }
        let in_bounds = Syntax { elided: "'any", ..self };
        let this = in_bounds.type_(&block.for_);
        let (syntax, in_bounds) =
            (Syntax { this: &this, ..self }, Syntax { this: &this, ..in_bounds });
        let mut parameters = syntax.parameters(&Parameters::default(), &block.generics);
        if block.is_synthetic {
            parameters.predicates.extend(self.own_predicates(&block.for_));
        }
        let Some(implemented) = &block.trait_ else {
            parameters.lifetimes.extend(this.contains("'any").then(|| "'any".into()));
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
        let bound = format!("{this}: {}", in_bounds.path_with(implemented, bindings.collect()));
        if bound.contains("'any") {
            parameters.lifetimes.push("'any".into());
        }
        let mut demanding = parameters.clone();
        demanding.predicates.push(bound);
        let demand = function(&demanding, "()", "");
        if parameters.declaration().is_empty() {
            // A bound with no parameters in it is checked where it stands.
            return vec![demand];
        }
        vec![function(&parameters, "()", &format!("{demand} f::{}()", parameters.arguments()))]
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
    pub(super) fn implementations(self, path: &str, definition: &Trait) -> Vec<String> {
        let mut parameters = self.parameters(&Parameters::default(), &definition.generics);
        let bound = format!("{path}{}", parameters.declaration());
        parameters.types.push("Inner".into());
        parameters.predicates.push(format!("Inner: {bound}"));

        let supertraits = Syntax { this: "Inner", ..self }.bounds(&definition.bounds);
        let mut lines = Vec::new();
        if !supertraits.is_empty() {
            let signature = format!("(x: Inner) -> impl Sized + {supertraits}");
            lines.push(function(&parameters, &signature, "x"));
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
        if !supertraits.is_empty() {
            parameters.predicates.push(format!("Self: {}", self.bounds(&definition.bounds)));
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
}

fn is_required(item: &Item) -> bool {
    match &item.inner {
        ItemEnum::Function(method) => !method.has_body,
        ItemEnum::AssocConst { value, .. } => value.is_none(),
        _ => true,
    }
}
