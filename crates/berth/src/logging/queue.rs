//! Writes the log on a thread of its own, so that a reader that stops does not stop the program.

use std::{
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

/// Lines are dropped while this many bytes wait to be written.
const MOST_BYTES: usize = 4 << 20;
/// Lines gather for this long, so that a burst does not wake the thread for each one.
const GATHER_FOR: Duration = Duration::from_millis(10);

enum Message {
    Line(Vec<u8>),
    Flush(mpsc::Sender<()>),
}

#[derive(Default)]
struct Counts {
    queued_bytes: AtomicUsize,
    dropped_lines: AtomicUsize,
}

/// A bounded queue of lines. Each call of `write` is one line.
pub(super) struct Queue {
    messages: mpsc::Sender<Message>,
    counts: Arc<Counts>,
}

impl Queue {
    /// Starts the thread. Once it has caught up, it calls `report_dropped` with the number of lines that were lost.
    pub(super) fn start(
        mut output: impl Write + Send + 'static,
        report_dropped: impl Fn(usize) + Send + 'static,
    ) -> Self {
        let (messages, received) = mpsc::channel();
        let queue = Self { messages, counts: Arc::default() };
        let counts = queue.counts.clone();
        thread::spawn(move || {
            for first in &received {
                if let Message::Line(_) = first {
                    thread::sleep(GATHER_FOR);
                }
                let (mut lines, mut flushes) = (Vec::new(), Vec::new());
                for message in [first].into_iter().chain(received.try_iter()) {
                    match message {
                        Message::Line(line) => lines.extend(line),
                        Message::Flush(done) => flushes.push(done),
                    }
                }
                // A log that is broken is no reason to stop.
                _ = output.write_all(&lines);
                let is_empty = counts.queued_bytes.fetch_sub(lines.len(), Relaxed) == lines.len();
                if is_empty && let dropped @ 1.. = counts.dropped_lines.swap(0, Relaxed) {
                    report_dropped(dropped);
                }
                flushes.into_iter().for_each(|done| _ = done.send(()));
            }
        });
        queue
    }

    /// Waits until the queued lines are written, but no longer than `deadline`.
    pub(super) fn drain(&self, deadline: Duration) {
        let (done, is_done) = mpsc::channel();
        _ = self.messages.send(Message::Flush(done));
        _ = is_done.recv_timeout(deadline);
    }
}

impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.counts.queued_bytes.load(Relaxed) < MOST_BYTES {
            self.counts.queued_bytes.fetch_add(line.len(), Relaxed);
            _ = self.messages.send(Message::Line(line.into()));
        } else {
            self.counts.dropped_lines.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn lines_that_nobody_reads_are_dropped_and_counted_later() {
        let line = vec![0; 1 << 20];
        let ((mut reader, writer), (report, reports)) = (io::pipe().unwrap(), mpsc::channel());
        let queue = Queue::start(writer, move |dropped| report.send(dropped).unwrap());
        for _ in 0..10 {
            (&queue).write_all(&line).unwrap();
        }
        drop(queue);
        assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), MOST_BYTES);
        assert_eq!(reports.iter().collect::<Vec<_>>(), [6]);
    }
}
