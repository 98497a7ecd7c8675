//! Writes to stdout and stderr from threads of their own, so that a reader who does not read holds up no work.

use std::{
    cell::RefCell,
    io::{self, Write},
    sync::{
        Arc, Condvar, LazyLock, Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use same_file::Handle;

/// How much may wait for stderr. A daemon's logs would otherwise fill the memory.
const MAX_STDERR_BACKLOG: usize = 16 << 20;
/// How far a large result is made ahead of its reader.
const MAX_RESULT_BACKLOG: usize = 1 << 20;
/// How long the end of a command waits for a stderr that takes nothing.
const STDERR_PATIENCE: Duration = Duration::from_secs(3);

static STDERR: LazyLock<Queue> = LazyLock::new(Queue::start);
/// On one terminal or pipe the two share a queue, which keeps their lines in order.
static STDOUT: LazyLock<Queue> = LazyLock::new(|| match (Handle::stdout(), Handle::stderr()) {
    (Ok(stdout), Ok(stderr)) if stdout == stderr => STDERR.clone(),
    _ => Queue::start(),
});
static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();
static DROPPED_LINES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Only the thread of stderr has one, because drawing it can block too.
    static BAR: RefCell<Option<ProgressBar>> = const { RefCell::new(None) };
}

/// Never waits.
pub(crate) fn to_stdout(bytes: Vec<u8>) {
    STDOUT.push(bytes.len(), move || match above_bar(io::stdout(), &bytes) {
        // A reader that has seen enough, such as `head`, is no failure.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => drop(STDOUT_ERROR.set(error)),
        _ => {}
    });
}

/// Never waits. Lines are dropped, and counted, while too many are unread.
pub(crate) fn to_stderr(mut line: Vec<u8>) {
    if STDERR.backlog() > MAX_STDERR_BACKLOG {
        DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
        return;
    }
    let dropped = DROPPED_LINES.swap(0, Ordering::Relaxed);
    if dropped > 0 {
        line.splice(..0, format!("warning: {dropped} lines were dropped, as stderr was not read\n").bytes());
    }
    // There is nowhere left to report a broken stderr.
    STDERR.push(line.len(), move || drop(above_bar(io::stderr(), &line)));
}

/// Shows a bar below the lines, if stderr is a terminal.
pub(crate) fn show_bar(done: u64, steps: u64) {
    STDERR.push(1, move || {
        BAR.with_borrow_mut(|bar| {
            let bar = bar.get_or_insert_with(new_bar);
            bar.set_length(steps);
            bar.set_position(done);
        });
    });
}

pub(crate) fn clear_bar() {
    STDERR.push(1, || BAR.take().iter().for_each(ProgressBar::finish_and_clear));
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {pos}/{len} steps {wide_bar} {elapsed}");
    let bar = ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

fn above_bar(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    let mut write = || stream.write_all(bytes).and_then(|()| stream.flush());
    BAR.with_borrow(|bar| match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    })
}

/// Waits until all of the result is written, however slow its reader is.
pub(crate) fn finish_stdout() -> Result<(), &'static io::Error> {
    STDOUT.wait_for_backlog(0, Duration::MAX);
    STDOUT_ERROR.get().map_or(Ok(()), Err)
}

/// Waits for as long as stderr is being read.
pub(crate) fn finish_stderr() {
    clear_bar();
    STDERR.wait_for_backlog(0, STDERR_PATIENCE);
}

/// For logs, which come one whole line at a time.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        to_stderr(line.into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// For a result that may be too large to keep in memory. Only such a one waits for its reader.
pub(crate) struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        STDOUT.wait_for_backlog(MAX_RESULT_BACKLOG, Duration::MAX);
        to_stdout(bytes.into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// A thread that does jobs in order, and the number of bytes that they have yet to write.
#[derive(Clone)]
struct Queue {
    jobs: mpsc::Sender<(usize, Job)>,
    backlog: Arc<(Mutex<usize>, Condvar)>,
}

impl Queue {
    fn start() -> Self {
        let (jobs, waiting) = mpsc::channel::<(usize, Job)>();
        let backlog = Arc::new((Mutex::new(0), Condvar::new()));
        let shared = backlog.clone();
        std::thread::spawn(move || {
            for (bytes, job) in waiting {
                job();
                *shared.0.lock().unwrap_or_else(PoisonError::into_inner) -= bytes;
                shared.1.notify_all();
            }
        });
        Self { jobs, backlog }
    }

    fn push(&self, bytes: usize, job: impl FnOnce() + Send + 'static) {
        *self.backlog.0.lock().unwrap_or_else(PoisonError::into_inner) += bytes;
        // The thread lives as long as the process.
        let _ = self.jobs.send((bytes, Box::new(job)));
    }

    fn backlog(&self) -> usize {
        *self.backlog.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives up once no job has ended for as long as `patience`.
    fn wait_for_backlog(&self, at_most: usize, patience: Duration) {
        let (backlog, shrunk) = &*self.backlog;
        let mut bytes = backlog.lock().unwrap_or_else(PoisonError::into_inner);
        while *bytes > at_most {
            let (now, waited) = shrunk.wait_timeout(bytes, patience).unwrap_or_else(PoisonError::into_inner);
            if waited.timed_out() {
                return;
            }
            bytes = now;
        }
    }
}
