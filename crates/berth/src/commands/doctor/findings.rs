//! Collects and prints the checks' findings. Every warning and failure has a cure.

use std::{fmt::Display, io};

use serde::Serialize;
use serde_json::json;

use crate::{
    cli::Format,
    output::{Printer, Tone},
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Ok,
    Warning,
    Failed,
}

impl Status {
    pub(super) fn failed_if(is_fault: bool) -> Self {
        if is_fault { Self::Failed } else { Self::Warning }
    }
}

/// One result of a check. Its texts are sentences without the last full stop.
#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    finding: String,
    cure: Option<String>,
}

#[derive(Default)]
pub(super) struct Findings(Vec<Finding>);

/// Adds findings under one check's name.
pub(super) struct Check<'a> {
    name: &'static str,
    all: &'a mut Vec<Finding>,
}

impl Findings {
    pub(super) fn of(&mut self, name: &'static str) -> Check<'_> {
        Check { name, all: &mut self.0 }
    }

    pub(super) fn failed(&self) -> usize {
        self.0.iter().filter(|finding| finding.status == Status::Failed).count()
    }

    pub(super) fn print(&self, printer: &mut Printer, format: Format, configuration: &str) -> io::Result<()> {
        if format == Format::Json {
            return printer.json_list(&json!({"configuration": configuration}), "checks", self.0.iter());
        }
        for Finding { check, status, finding, cure } in &self.0 {
            let mark = match status {
                Status::Ok => (Tone::Good, "ok   "),
                Status::Warning => (Tone::Warning, "warn "),
                Status::Failed => (Tone::Bad, "FAIL "),
            };
            printer.spans(&[
                mark,
                (Tone::Bold, &format!("{check:13}")),
                (Tone::Plain, &format!("{finding}.")),
            ])?;
            if let Some(cure) = cure {
                printer.line(format!("{:18}Cure: {cure}.", ""))?;
            }
        }
        printer.line("")?;
        printer.spans(&[(Tone::Dim, &format!("Configuration: {configuration}."))])
    }
}

impl Check<'_> {
    pub(super) fn add(&mut self, status: Status, finding: impl Into<String>, cure: impl Into<String>) {
        let finding = finding.into().trim_end_matches('.').into();
        self.all.push(Finding {
            check: self.name,
            status,
            finding,
            cure: (status != Status::Ok).then(|| cure.into()),
        });
    }

    pub(super) fn pass(&mut self, finding: impl Into<String>) {
        self.add(Status::Ok, finding, "");
    }

    pub(super) fn warn(&mut self, finding: impl Into<String>, cure: impl Into<String>) {
        self.add(Status::Warning, finding, cure);
    }

    pub(super) fn fail(&mut self, finding: impl Into<String>, cure: impl Into<String>) {
        self.add(Status::Failed, finding, cure);
    }

    /// Warns that the check could not be made.
    pub(super) fn skip(&mut self, cause: impl Display) {
        self.warn(format!("Not checked: {cause}"), "Run doctor with credentials that may do this");
    }

    /// Passes the check if it has no finding yet.
    pub(super) fn otherwise(&mut self, finding: impl Into<String>) {
        if self.all.iter().all(|other| other.check != self.name) {
            self.pass(finding);
        }
    }
}
