//! Why a command stopped, and the exit code that says so.

use std::{io, process::ExitCode};

use crate::output;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// Something that the user wrote is wrong.
    #[error("{0}")]
    BadInput(String),
    #[error("{0}")]
    Failed(String),
    /// The reader closed our standard output, as `head` does.
    #[error("the output was closed")]
    PipeClosed,
}

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

impl Failure {
    pub(crate) fn report(self) -> ExitCode {
        let code = match self {
            Self::BadInput(_) => 2,
            Self::Failed(_) => 1,
            Self::PipeClosed => return ExitCode::SUCCESS,
        };
        output::print_to_stderr("error", &self.to_string());
        ExitCode::from(code)
    }
}

/// Converts an error in writing results to standard output.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::PipeClosed,
            _ => Self::Failed(format!("cannot write the result: {error}")),
        }
    }
}

impl From<berth_kube::ConnectError> for Failure {
    fn from(error: berth_kube::ConnectError) -> Self {
        Self::BadInput(error.to_string())
    }
}
