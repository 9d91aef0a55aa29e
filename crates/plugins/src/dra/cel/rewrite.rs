//! Prepares a parsed expression: checks its names, makes it pay for its work, and mends where the library
//! differs from Kubernetes.

use std::mem::take;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, operators},
};

use super::{
    cost::BYTES_PER_UNIT,
    device,
    environment::{CALL_COSTLY, CHARGE, ENVIRONMENT, EQUALS},
    regex::MATCHES,
};

/// Functions whose time or result can be far larger than their arguments.
const COSTLY: [&str; 10] = [
    "distinct",
    "format",
    "indexOf",
    "join",
    "lastIndexOf",
    "replace",
    "sets.contains",
    "sets.equivalent",
    "sets.intersects",
    "split",
];

/// The result so far of a macro such as `map`. It grows in place as long as the library recognises its steps.
const ACCUMULATOR: &str = "@result";

#[derive(Default)]
pub(super) struct Shape {
    /// What it costs to visit each part of the expression once.
    pub size: u64,
    pub depth: usize,
}

pub(super) fn prepare(expression: &mut IdedExpr) -> Result<Shape, String> {
    let mut walk = Walk::default();
    walk.visit_and_charge(expression)?;
    Ok(walk.shape)
}

#[derive(Default)]
struct Walk {
    shape: Shape,
    depth: usize,
    variables: Vec<String>,
}

impl Walk {
    fn visit_and_charge(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        self.visit(node)?;
        if can_be_large(&node.expr) {
            charge(node, 0);
        }
        Ok(())
    }

    /// Indexing borrows a variable or a part of the device, and costs the same whatever its size.
    fn visit_indexed(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        let is_borrowed = matches!(node.expr, Expr::Ident(_)) || self.is_part_of_device(&node.expr);
        if is_borrowed { self.visit(node) } else { self.visit_and_charge(node) }
    }

    fn is_part_of_device(&self, expression: &Expr) -> bool {
        match expression {
            Expr::Ident(name) => name == device::VARIABLE && !self.variables.contains(name),
            Expr::Select(select) => self.is_part_of_device(&select.operand.expr),
            Expr::Call(call) if call.func_name == operators::INDEX => {
                self.is_part_of_device(&call.args[0].expr)
            }
            _ => false,
        }
    }

    fn visit(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        self.depth += 1;
        self.shape.depth = self.shape.depth.max(self.depth);
        // The library looks a name up through every enclosing scope.
        self.shape.size += 1 + self.variables.len() as u64 / 8;
        if let Expr::Call(call) = &mut node.expr
            && let Some(lazy) = with_lazy_default(call)
        {
            node.expr = lazy;
        }
        match &mut node.expr {
            Expr::Literal(literal) => self.shape.size += (bytes(literal) / BYTES_PER_UNIT) as u64,
            Expr::Ident(name) => self.check_variable(name)?,
            Expr::Select(select) => {
                self.shape.size += (select.field.len() / BYTES_PER_UNIT) as u64;
                self.visit_indexed(&mut select.operand)?;
            }
            Expr::Call(call) => self.visit_call(call)?,
            Expr::Comprehension(comprehension) => self.visit_comprehension(comprehension)?,
            Expr::List(list) => {
                list.elements.iter_mut().try_for_each(|element| self.visit_and_charge(element))?
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                        self.visit_and_charge(&mut entry.key)?;
                        self.visit_and_charge(&mut entry.value)?;
                    }
                }
            }
            Expr::Struct(message) => {
                return Err(format!("Berth does not support the type {}", message.type_name));
            }
            Expr::Unspecified => return Err("the expression is incomplete".into()),
        }
        self.depth -= 1;
        Ok(())
    }

    fn check_variable(&mut self, name: &String) -> Result<(), String> {
        self.shape.size += (name.len() / BYTES_PER_UNIT) as u64;
        let global = name.trim_start_matches('.');
        let is_global = global == device::VARIABLE || ENVIRONMENT.types().find_type(global).is_some();
        if is_global || self.variables.contains(name) {
            Ok(())
        } else {
            Err(format!("undeclared reference to '{name}'"))
        }
    }

    fn visit_call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        // In `sets.contains(a, b)`, `sets` is part of the function's name.
        if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr) {
            let name = format!("{namespace}.{}", call.func_name);
            if ENVIRONMENT.function(&name).is_some() || self.check_variable(namespace).is_err() {
                (call.func_name, call.target) = (name, None);
            }
        }
        let name = call.func_name.trim_start_matches('.').to_owned();
        if !is_operator(&name) && ENVIRONMENT.function(&name).is_none() {
            return Err(format!("Berth does not have the function {name}"));
        }
        let indexes =
            [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT].contains(&name.as_str());
        for (position, operand) in call.target.as_deref_mut().into_iter().chain(&mut call.args).enumerate() {
            if indexes && position == 0 {
                self.visit_indexed(operand)?
            } else {
                self.visit_and_charge(operand)?
            }
        }
        if name == operators::EQUALS {
            call.func_name = EQUALS.into();
        } else if name == "matches" {
            if call.target.is_none() && !call.args.is_empty() {
                call.target = Some(Box::new(call.args.remove(0)));
            }
            call.func_name = MATCHES.into();
        } else if COSTLY.contains(&name.as_str()) {
            let name = node(Expr::Literal(LiteralValue::String(name.into())));
            let operands = call.target.take().map(|target| *target).into_iter().chain(take(&mut call.args));
            (call.func_name, call.args) = (CALL_COSTLY.into(), operands.chain([name]).collect());
        }
        Ok(())
    }

    /// A loop pays for all of its iterations before the first.
    fn visit_comprehension(&mut self, comprehension: &mut ComprehensionExpr) -> Result<(), String> {
        self.visit(&mut comprehension.iter_range)?;
        self.visit_and_charge(&mut comprehension.accu_init)?;
        let outer = self.variables.len();
        self.variables.push(comprehension.accu_var.clone());
        self.visit_and_charge(&mut comprehension.result)?;
        self.variables.push(comprehension.iter_var.clone());
        self.variables.extend(comprehension.iter_var2.clone());
        let before = self.shape.size;
        self.shape.size +=
            (self.variables[outer..].iter().map(String::len).sum::<usize>() / BYTES_PER_UNIT) as u64;
        self.visit_and_charge(&mut comprehension.loop_cond)?;
        self.visit_and_charge(&mut comprehension.loop_step)?;
        self.variables.truncate(outer);
        charge(&mut comprehension.iter_range, self.shape.size - before);
        Ok(())
    }
}

/// Operators, and the functions that macros expand to, are the names that a source cannot spell.
fn is_operator(name: &str) -> bool {
    name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '_')
}

/// Whether a value can be larger than the text that makes it and the operands that have been charged.
fn can_be_large(expression: &Expr) -> bool {
    let is_accumulator = |expression: &Expr| matches!(expression, Expr::Ident(name) if name == ACCUMULATOR);
    match expression {
        Expr::Ident(_) => !is_accumulator(expression),
        Expr::Select(select) => !select.test,
        Expr::Comprehension(_) => true,
        Expr::Call(call) if call.args.first().is_some_and(|first| is_accumulator(&first.expr)) => false,
        Expr::Call(call) => {
            let name = call.func_name.as_str();
            let copies =
                [operators::ADD, operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT, CALL_COSTLY];
            !is_operator(name) || copies.contains(&name)
        }
        _ => false,
    }
}

fn bytes(literal: &LiteralValue) -> usize {
    match literal {
        LiteralValue::String(text) => text.len(),
        LiteralValue::Bytes(bytes) => bytes.inner().len(),
        _ => 0,
    }
}

fn charge(value: &mut IdedExpr, for_each_element: u64) {
    let for_each_element = node(Expr::Literal(LiteralValue::Int(for_each_element.cast_signed().into())));
    *value = call(CHARGE, None, vec![take(value), for_each_element]);
}

/// Kubernetes evaluates the argument of `or` and `orValue` only if it is needed, so an error in it may not count.
/// This makes `cel.bind(optional, target, optional.hasValue() ? optional.value() : argument)` of such a call.
fn with_lazy_default(original: &mut CallExpr) -> Option<Expr> {
    const NAME: &str = "@optional";
    let [default] = original.args.as_mut_slice() else { return None };
    let optional = || node(Expr::Ident(NAME.into()));
    let present = match original.func_name.as_str() {
        _ if matches!(default.expr, Expr::Literal(_)) => return None,
        "or" => optional(),
        "orValue" => call("value", Some(optional()), Vec::new()),
        _ => return None,
    };
    let accu_init = *original.target.take()?;
    let has_value = call("hasValue", Some(optional()), Vec::new());
    let never = || node(Expr::Literal(LiteralValue::Boolean(false.into())));
    Some(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: node(Expr::List(ListExpr::default())),
        accu_var: NAME.into(),
        accu_init,
        loop_cond: never(),
        loop_step: never(),
        result: call(operators::CONDITIONAL, None, vec![has_value, present, take(default)]),
        ..ComprehensionExpr::default()
    })))
}

fn call(function: &str, target: Option<IdedExpr>, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.into(), target: target.map(Box::new), args }))
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
