//! Device selectors: CEL expressions over one device, with the types and functions that Kubernetes adds to CEL.

mod cost;
mod device;
mod environment;
mod lists;
mod quantity;
mod regex;
mod rewrite;
#[cfg(test)]
mod tests;
mod value;
mod version;

use std::{
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use cel::{Context, ExecutionError, IdedExpr, ParseErrors, Value, common::types::CelBool};
pub(crate) use device::{Attribute, Device};
use environment::ENVIRONMENT;
use rewrite::Shape;

use crate::words::abridged;

/// The API server's limits on an expression.
const MAX_BYTES: usize = 10 * 1024;
const MAX_NESTING: u16 = 250;

/// What parsing a byte costs, in the units of [`cost`].
const COST_OF_A_BYTE: u64 = 50;

/// The library recurses. An expression that is deeper than this is evaluated on a stack of its own.
const DEPTH_OF_ANY_STACK: usize = 16;

pub(crate) struct Selector {
    source: Box<str>,
    expression: IdedExpr,
    shape: Shape,
    cost: AtomicU64,
}

impl Selector {
    pub(crate) fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("the expression has {} bytes, and the limit is {MAX_BYTES}", source.len()));
        }
        on_a_large_stack(|| {
            let parser = ENVIRONMENT.parser().max_recursion_depth(MAX_NESTING).error_recovery_limit(0);
            let mut expression =
                parser.enable_ident_escape_syntax(true).parse(source).map_err(syntax_error)?;
            let shape = rewrite::prepare(&mut expression)?;
            let cost = AtomicU64::new(COST_OF_A_BYTE * source.len() as u64);
            Ok(Self { source: source.into(), expression, shape, cost })
        })
        .map_err(abridged)
    }

    /// An error is never "no match": as in kube-scheduler, it fails the pod's attempt.
    pub(crate) fn matches(&self, device: &Device) -> Result<bool, String> {
        if let Some(name) = device.unsupported_attributes().find(|&name| self.source.contains(name)) {
            return Err(format!("the attribute {name} has a type that Berth does not support"));
        }
        let evaluate = || {
            let (verdict, cost) = cost::limited(self.shape.size, || self.evaluate(device));
            self.cost.fetch_add(cost, Ordering::Relaxed);
            verdict
        };
        if self.shape.depth <= DEPTH_OF_ANY_STACK { evaluate() } else { on_a_large_stack(evaluate) }
            .map_err(abridged)
    }

    /// What compiling and every evaluation so far have cost. A unit takes about 0.1 µs.
    pub(crate) fn cost(&self) -> u64 {
        self.cost.load(Ordering::Relaxed)
    }

    fn evaluate(&self, device: &Device) -> Result<bool, String> {
        let mut context = Context::with_env(ENVIRONMENT.clone());
        context.add_variable_as_val(device::VARIABLE, device.as_value()?);
        let result = Value::resolve_val(&self.expression, &context).map_err(evaluation_error)?;
        match result.downcast_ref::<CelBool>() {
            Some(verdict) => Ok(*verdict.inner()),
            None => Err(format!("the result has the type {}, not bool", result.get_type().name())),
        }
    }
}

/// Only the pages that are used take memory.
fn on_a_large_stack<T: Send>(work: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("cel".into()).stack_size(256 << 20);
        let thread = builder.spawn_scoped(scope, work).map_err(|e| format!("cannot start a thread: {e}"))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn syntax_error(errors: ParseErrors) -> String {
    let first = errors.errors.first().filter(|error| !error.to_string().contains("Recursion limit"));
    match first {
        Some(error) => format!("line {}, column {}: {}", error.pos.0, error.pos.1, error.msg),
        None => format!("the expression is nested more than {MAX_NESTING} levels deep"),
    }
}

/// In kube-scheduler's words where it has some, since people search for them.
fn evaluation_error(error: ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(key) => format!("no such key: {key}"),
        ExecutionError::FunctionError { function, message } => format!("{function}: {message}"),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => "division by zero".into(),
        ExecutionError::Overflow(..) => "integer overflow".into(),
        ExecutionError::IndexOutOfBounds(_) => "index out of bounds".into(),
        ExecutionError::UnsupportedBinaryOperator(operator, left, right) => {
            format!(
                "found no matching overload for '{operator}' applied to '({}, {})'",
                left.type_of(),
                right.type_of()
            )
        }
        other => other.to_string().replace("'@", "'"),
    }
}
