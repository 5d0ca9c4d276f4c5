//! rustdoc's types and bounds, written as Rust that another crate can compile.

use rustdoc_types::{
    AssocItemConstraintKind, FunctionSignature, GenericArg, GenericArgs, GenericBound,
    GenericParamDef, GenericParamDefKind, Generics, Id, Path, PreciseCapturingArg, Term,
    TraitBoundModifier, Type, WherePredicate,
};

use super::exports::Exports;

#[derive(Clone, Copy)]
pub(super) struct Syntax<'a> {
    pub(super) exports: &'a Exports,
    /// Whose documentation the IDs belong to.
    pub(super) library: &'a str,
    /// What to write for `Self`.
    pub(super) this: &'a str,
    /// What to write for a reference's lifetime that was left out.
    pub(super) elided: &'a str,
}

/// Generic parameters, with all their bounds in a `where` clause.
#[derive(Clone, Default)]
pub(super) struct Parameters {
    pub(super) lifetimes: Vec<String>,
    pub(super) types: Vec<String>,
    /// Each with its type.
    constants: Vec<(String, String)>,
    pub(super) predicates: Vec<String>,
}

impl Parameters {
    pub(super) fn declaration(&self) -> String {
        let constants = self.constants.iter().map(|(name, type_)| format!("const {name}: {type_}"));
        angled(self.lifetimes.iter().chain(&self.types).cloned().chain(constants))
    }

    pub(super) fn arguments(&self) -> String {
        let constants = self.constants.iter().map(|(name, _)| name);
        angled(self.lifetimes.iter().chain(&self.types).chain(constants).cloned())
    }

    /// `::<A, B>` for those that `outer` lacks, or nothing. Lifetimes are left to be inferred.
    pub(super) fn turbofish(&self, outer: &Self) -> String {
        let constants = self.constants[outer.constants.len()..].iter().map(|(name, _)| name);
        let names = angled(self.types[outer.types.len()..].iter().chain(constants).cloned());
        if names.is_empty() { names } else { format!("::{names}") }
    }

    pub(super) fn clause(&self) -> String {
        if self.predicates.is_empty() {
            String::new()
        } else {
            format!(" where {}", self.predicates.join(", "))
        }
    }
}

impl Syntax<'_> {
    pub(super) fn name(self, id: Id) -> String {
        self.exports.path(self.library, id).unwrap_or_else(|| unsupported("an unnamed item"))
    }

    pub(super) fn type_(self, type_: &Type) -> String {
        match type_ {
            Type::ResolvedPath(path) => self.path(path),
            Type::Generic(name) if name == "Self" => self.this.into(),
            Type::Generic(name) | Type::Primitive(name) => name.clone(),
            Type::Tuple(parts) => {
                format!("({})", parts.iter().map(|part| self.type_(part) + ",").collect::<String>())
            }
            Type::Slice(element) => format!("[{}]", self.type_(element)),
            Type::Array { type_, len } => format!("[{}; {len}]", self.type_(type_)),
            Type::ImplTrait(bounds) => format!("impl {}", self.bounds(bounds)),
            Type::BorrowedRef { lifetime, is_mutable, type_ } => {
                let lifetime = lifetime.as_deref().unwrap_or(self.elided);
                let space = if lifetime.is_empty() { "" } else { " " };
                let mutability = if *is_mutable { "mut " } else { "" };
                let target = self.type_(type_);
                match **type_ {
                    Type::ImplTrait(_) | Type::DynTrait(_) => {
                        format!("&{lifetime}{space}{mutability}({target})")
                    }
                    _ => format!("&{lifetime}{space}{mutability}{target}"),
                }
            }
            Type::DynTrait(object) => {
                let traits = object.traits.iter();
                let traits =
                    traits.map(|one| binder(&one.generic_params) + &self.path(&one.trait_));
                format!("dyn {}", join(traits.chain(object.lifetime.clone()), " + "))
            }
            Type::FunctionPointer(pointer) => {
                let FunctionSignature { inputs, output, .. } = &pointer.sig;
                let call = self.call(inputs.iter().map(|(_, input)| input), output.as_ref());
                format!("{}fn{call}", binder(&pointer.generic_params))
            }
            Type::QualifiedPath { name, self_type, trait_, .. } => {
                match trait_.as_ref().filter(|path| !path.path.is_empty()) {
                    Some(path) => {
                        format!("<{} as {}>::{name}", self.type_(self_type), self.path(path))
                    }
                    None => format!("{}::{name}", self.type_(self_type)),
                }
            }
            Type::Pat { .. } | Type::Infer | Type::RawPointer { .. } => unsupported("this type"),
        }
    }

    pub(super) fn path(self, path: &Path) -> String {
        self.path_with(path, Vec::new())
    }

    /// `bindings` are further arguments, such as `Item = u8`.
    pub(super) fn path_with(self, path: &Path, bindings: Vec<String>) -> String {
        let arguments = match path.args.as_deref() {
            None => angled(bindings),
            Some(GenericArgs::Parenthesized { inputs, output }) => {
                self.call(inputs, output.as_ref())
            }
            Some(GenericArgs::AngleBracketed { args, constraints }) => {
                let arguments = args.iter().map(|argument| match argument {
                    GenericArg::Lifetime(name) if name == "'_" && !self.elided.is_empty() => {
                        self.elided.into()
                    }
                    GenericArg::Lifetime(name) => name.clone(),
                    GenericArg::Type(type_) => self.type_(type_),
                    GenericArg::Const(constant) => constant.expr.clone(),
                    GenericArg::Infer => "_".into(),
                });
                let constraints = constraints.iter().map(|constraint| match &constraint.binding {
                    AssocItemConstraintKind::Equality(Term::Type(type_)) => {
                        format!("{} = {}", constraint.name, self.type_(type_))
                    }
                    AssocItemConstraintKind::Constraint(bounds) => {
                        format!("{}: {}", constraint.name, self.bounds(bounds))
                    }
                    AssocItemConstraintKind::Equality(_) => unsupported("a constant's binding"),
                });
                angled(arguments.chain(constraints).chain(bindings))
            }
            Some(GenericArgs::ReturnTypeNotation) => unsupported("return type notation"),
        };
        self.name(path.id) + &arguments
    }

    pub(super) fn bounds(self, bounds: &[GenericBound]) -> String {
        let bound = |bound: &GenericBound| match bound {
            GenericBound::TraitBound { trait_, generic_params, modifier } => {
                let maybe = if *modifier == TraitBoundModifier::Maybe { "?" } else { "" };
                format!("{}{maybe}{}", binder(generic_params), self.path(trait_))
            }
            GenericBound::Outlives(lifetime) => lifetime.clone(),
            GenericBound::Use(captured) => {
                let names = captured.iter().map(|captured| match captured {
                    PreciseCapturingArg::Lifetime(name) | PreciseCapturingArg::Param(name) => {
                        name.clone()
                    }
                });
                format!("use<{}>", join(names, ", "))
            }
        };
        join(bounds.iter().map(bound), " + ")
    }

    /// Those of `outer`, and then those of `generics` that have a name.
    pub(super) fn parameters(self, outer: &Parameters, generics: &Generics) -> Parameters {
        let mut all = outer.clone();
        for GenericParamDef { name, kind } in &generics.params {
            let bounds = match kind {
                GenericParamDefKind::Type { is_synthetic: true, .. } => continue,
                GenericParamDefKind::Type { bounds, .. } => {
                    all.types.push(name.clone());
                    self.bounds(bounds)
                }
                GenericParamDefKind::Lifetime { outlives } => {
                    all.lifetimes.push(name.clone());
                    outlives.join(" + ")
                }
                GenericParamDefKind::Const { type_, .. } => {
                    all.constants.push((name.clone(), self.type_(type_)));
                    continue;
                }
            };
            all.predicates.extend((!bounds.is_empty()).then(|| format!("{name}: {bounds}")));
        }
        all.predicates.extend(generics.where_predicates.iter().map(|predicate| match predicate {
            WherePredicate::BoundPredicate { type_, bounds, generic_params } => {
                format!("{}{}: {}", binder(generic_params), self.type_(type_), self.bounds(bounds))
            }
            WherePredicate::LifetimePredicate { lifetime, outlives } => {
                format!("{lifetime}: {}", outlives.join(" + "))
            }
            WherePredicate::EqPredicate { .. } => unsupported("an equality"),
        }));
        all
    }

    /// `(A, B) -> C`, in which lifetimes that are left out stay so.
    fn call<'a>(self, inputs: impl IntoIterator<Item = &'a Type>, output: Option<&Type>) -> String {
        let inner = Self { elided: "", ..self };
        let inputs = join(inputs.into_iter().map(|input| inner.type_(input)), ", ");
        format!("({inputs}){}", inner.returning(output))
    }

    pub(super) fn returning(self, output: Option<&Type>) -> String {
        output.map(|output| format!(" -> {}", self.type_(output))).unwrap_or_default()
    }
}

pub(super) fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}

/// `<A, B>`, or nothing.
fn angled(arguments: impl IntoIterator<Item = String>) -> String {
    let arguments = join(arguments, ", ");
    if arguments.is_empty() { arguments } else { format!("<{arguments}>") }
}

/// Fails the recorded crate's first build, so that nothing goes unguarded in silence.
pub(super) fn unsupported(what: &str) -> String {
    format!("compile_error!(\"`cargo xtask record-api` cannot write {what}\")")
}

fn binder(parameters: &[GenericParamDef]) -> String {
    let names = angled(parameters.iter().map(|parameter| parameter.name.clone()));
    if names.is_empty() { names } else { format!("for{names} ") }
}
