//! Calling a function as the release allowed.

use rustdoc_types::{Function, Type};

use super::function;
use crate::release::syntax::{Parameters, Syntax, join};

impl Syntax<'_> {
    /// A function with the released signature that passes its arguments on.
    pub(super) fn calls(self, path: &str, outer: &Parameters, callee: &Function) -> Vec<String> {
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
