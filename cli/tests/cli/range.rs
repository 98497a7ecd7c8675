//! `lbaddr range`, on a SQLite file. The checks that take a store are run on etcd too.

use std::{
    collections::BTreeSet,
    fs,
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use lbaddr::store::{SqliteStore, Store};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Ran, lbaddr, run, run_with_input};

const CAPTURED: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cluster/fixtures/kubernetes/a-ports-low.bin");

/// A folder, and the path of a store in it that does not exist yet.
pub(crate) fn scratch_store() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path().join("store.db").display().to_string();
    (folder, store)
}

/// The binary on `store`, with these arguments between spaces.
pub(crate) fn command_on(store: &str, arguments: &str) -> Command {
    let mut command = lbaddr();
    command.args(arguments.split(' ')).args(["--store", store]);
    command
}

pub(crate) fn on(store: &str, arguments: &str) -> Ran {
    run(&mut command_on(store, arguments))
}

/// No value was acknowledged twice, and none that was acknowledged is free.
pub(crate) fn assert_sound(acknowledged: &[String], stored: &str) {
    let unique: BTreeSet<&str> = acknowledged.iter().map(String::as_str).collect();
    assert_eq!(unique.len(), acknowledged.len(), "a value was given out twice");
    assert!(unique.is_subset(&stored.lines().collect()), "an acknowledged allocation was lost");
}

#[test]
#[should_panic(expected = "given out twice")]
fn the_checker_catches_a_duplicate() {
    assert_sound(&["1".into(), "1".into()], "1");
}

#[test]
#[should_panic(expected = "was lost")]
fn the_checker_catches_a_lost_allocation() {
    assert_sound(&["1".into(), "2".into()], "1");
}

/// The lines that `workers` threads return.
pub(crate) fn from_workers(workers: usize, work: impl Fn() -> Vec<String> + Sync) -> Vec<String> {
    thread::scope(|scope| {
        let threads: Vec<_> = (0..workers).map(|_| scope.spawn(&work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

pub(crate) fn processes_drain_a_range_without_a_duplicate(store: &str) {
    let taken = from_workers(6, || {
        on(store, "range init drained 10.0.0.0/25").ok();
        let mut taken = Vec::new();
        loop {
            let ran = on(store, "range allocate drained --count 2");
            if ran.status != Some(0) {
                ran.fails(1, &["is full"]);
                return taken;
            }
            taken.extend(ran.stdout.lines().map(String::from));
        }
    });
    assert_eq!(taken.len(), 126);
    assert_sound(&taken, on(store, "range list drained").ok());
}

/// Runs commands, and kills about half of them around the time of their write.
#[derive(Default)]
pub(crate) struct Killer {
    pub killed: i32,
    pub finished: i32,
}

impl Killer {
    /// Returns what the command printed.
    pub(crate) fn run(&mut self, store: &str, arguments: &str) -> String {
        // The wait follows the machine's speed.
        let wait = Duration::from_millis(20).mul_f64(1.2_f64.powi(self.killed - self.finished));
        let mut command = command_on(store, arguments);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let deadline = Instant::now() + wait.mul_f64(rand::random_range(0.5..1.5));
        while Instant::now() < deadline && child.try_wait().unwrap().is_none() {
            thread::sleep(Duration::from_micros(200));
        }
        child.kill().unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        *(if output.stdout.is_empty() { &mut self.killed } else { &mut self.finished }) += 1;
        String::from_utf8(output.stdout).unwrap()
    }
}

pub(crate) fn processes_killed_at_random_lose_and_repeat_nothing(store: &str) {
    on(store, "range init killed 1000-1999").ok();
    let taken = from_workers(4, || {
        let (mut killer, mut taken) = (Killer::default(), Vec::new());
        while killer.finished < 20 || killer.killed < 20 {
            taken.extend(killer.run(store, "range allocate killed").lines().map(String::from));
        }
        taken
    });
    assert_sound(&taken, on(store, "range list killed").ok());
}

#[test]
fn processes_share_a_sqlite_file() {
    processes_drain_a_range_without_a_duplicate(&scratch_store().1);
}

#[test]
fn a_sqlite_file_survives_killed_processes() {
    processes_killed_at_random_lose_and_repeat_nothing(&scratch_store().1);
}

#[test]
fn values_are_allocated_listed_and_released() {
    let (_folder, store) = scratch_store();
    on(&store, "range init ports 100+3").ok();
    assert_eq!(on(&store, "range allocate ports 102").ok(), "102");
    assert_eq!(on(&store, "range allocate ports 100 -o json").json(), json!([100]));
    on(&store, "range allocate ports 102").fails(1, &["ports: 102 is already allocated"]);
    on(&store, "range allocate ports 104").fails(1, &["not in the range 100-103"]);
    on(&store, "range allocate ports --count 3").fails(1, &["3 wanted, 2 free"]);
    on(&store, "range init ports 100-103").ok();
    on(&store, "range init ports 100-104").fails(1, &["exists as 100-103"]);
    assert_eq!(on(&store, "range list ports").ok(), "100\n102");

    let released = on(&store, "range release ports 100 101 -o json");
    assert_eq!(
        (released.json(), released.stderr.as_str()),
        (json!([100]), "101 was not allocated in ports\n")
    );
    on(&store, "range init v6 fd00::/126").ok();
    assert_eq!(
        on(&store, "range status").ok(),
        "NAME   RANGE       USED  FREE  USAGE\n\
         ports  100-103     1     3     [#####...............]  25%\n\
         v6     fd00::/126  0     3     [....................]   0%"
    );
    assert_eq!(
        on(&store, "range status ports -o json").json(),
        json!({"name": "ports", "range": "100-103", "used": 1, "free": 3})
    );
}

#[test]
fn bad_arguments_are_refused_and_create_no_file() {
    let (folder, store) = scratch_store();
    for (arguments, status, words) in [
        ("range init a 10.0.0.0/8", 2, "the limit is /12"),
        ("range init a ", 2, "the range is empty"),
        ("range init ../../registry/ranges/servicenodeports 1-9", 2, "a range's name"),
        ("range allocate a 1 --count 2", 2, "cannot be used with"),
        ("range allocate a --count 0", 2, "--count"),
        ("range release a 10.0.0", 2, "neither an IP nor a port"),
        ("range allocate a", 1, "lbaddr range init a SPEC"),
        ("range inspect", 2, "--key"),
        (
            "range inspect --key /registry/ranges/serviceips",
            1,
            "Kubernetes 1.34 keeps no IP bitmap by default",
        ),
        ("range status", 0, "has no ranges"),
    ] {
        on(&store, arguments).fails(status, &[words]);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    fs::write(&store, "").unwrap();
    on(&store, "range status").ok();
    assert_eq!(fs::read(&store).unwrap(), b"");
    on(&store, "range init a 1-9 --cacert ca.crt").fails(2, &["seems meant for etcd"]);
    run(command_on("etcd-0:2379", "range init a 1-9").current_dir(&folder)).fails(2, &["etcd://HOST:PORT"]);

    on("https://127.0.0.1:1", "range status").fails(2, &["neither a path nor etcd://"]);
    on("etcd://127.0.0.1", "range status").fails(2, &["is not HOST:PORT"]);
    on("etcd://127.0.0.1:1", "range status --cert c").fails(2, &["go together"]);
    run(command_on("etcd://127.0.0.1:1", "range status").args(["--cacert", CAPTURED]))
        .fails(2, &["has no certificate"]);
}

#[test]
fn the_store_defaults_to_the_variable_and_then_the_data_folder() {
    let (folder, store) = scratch_store();
    let init = ["range", "init", "a", "1-9"];
    run(lbaddr().args(init).env("LBADDR_STORE", &store)).ok();
    on(&store, "range allocate a").ok();
    run(lbaddr().args(init).env("XDG_DATA_HOME", folder.path()).env("LBADDR_STORE", "")).ok();
    assert!(folder.path().join("lbaddr/store.db").exists());
    run(lbaddr().args(init).args(["--store", ":memory:"]).current_dir(folder.path())).ok();
    assert!(folder.path().join(":memory:").exists());
}

#[test]
fn inspect_reads_a_file_or_standard_input() {
    assert_eq!(
        run(lbaddr().args(["range", "inspect", CAPTURED, "-o", "json"])).json(),
        json!({"range": "30000-32767", "used": 3, "free": 2765, "allocated": [30000, 30007, 30008]})
    );
    let bytes = fs::read(CAPTURED).unwrap();
    let piped = |bytes| run_with_input(lbaddr().args(["range", "inspect", "-"]), bytes);
    assert_eq!(piped(&bytes).ok(), "range: 30000-32767\nused:  3\nfree:  2765\n30000\n30007\n30008");
    piped(&bytes[..40]).fails(2, &["damaged", "cut short"]);
}

#[tokio::test]
async fn a_damaged_range_is_reported_and_kept_and_hides_no_other() {
    let (_folder, path) = scratch_store();
    on(&path, "range init good 1-9").ok();
    let store = Arc::new(SqliteStore::open(&path).await.unwrap());
    let version = store.put("/lbaddr/ranges/bad", b"k8s\0junk", None, None).await.unwrap();
    for arguments in ["range init bad 1-9", "range allocate bad", "range release bad 1", "range status"] {
        on(&path, arguments).fails(1, &["/lbaddr/ranges/bad is damaged"]);
    }
    assert!(on(&path, "range status").stdout.contains("good"));
    assert_eq!(store.get("/lbaddr/ranges/bad").await.unwrap().unwrap().version, version);
}

/// Root may write any file, so there the two users are others. Elsewhere one user plays both, by the file's mode.
#[cfg(unix)]
#[test]
fn a_user_who_may_only_read_the_file_does_not_lock_its_owner_out() {
    use std::os::unix::{fs::PermissionsExt, process::CommandExt};
    const OWNER: u32 = 61_001;
    const READER: u32 = 61_002;

    let folder = tempfile::Builder::new().prefix("a b?#%41").tempdir().unwrap();
    let (binary, store) = (folder.path().join("lbaddr"), folder.path().join("store.db"));
    let set_mode =
        |path: &std::path::Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    set_mode(folder.path(), 0o777);
    run(Command::new("cp").arg(crate::support::LBADDR).arg(&binary)).ok();
    let is_root = rustix::process::geteuid().is_root();
    let by = |user, arguments: &str| {
        let mut command = Command::new(&binary);
        command.env_clear().args(arguments.split(' ')).arg("--store").arg(&store);
        if is_root {
            command.uid(user).gid(user);
        } else if store.exists() {
            set_mode(&store, if user == OWNER { 0o644 } else { 0o444 });
        }
        run(&mut command)
    };

    by(OWNER, "range init a 1-9").ok();
    by(OWNER, "range allocate a 1").ok();
    assert_eq!(by(READER, "range list a").ok(), "1");
    by(READER, "range allocate a 2").fails(1, &["this user may not write the file"]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    by(OWNER, "range allocate a 2").ok();

    // While another process has the file open, the latest write is only in the log.
    let _open = tokio::runtime::Runtime::new().unwrap().block_on(SqliteStore::open(&store)).unwrap();
    by(OWNER, "range allocate a 3").ok();
    assert_eq!(by(READER, "range list a").ok(), "1\n2\n3");
    by(OWNER, "range allocate a 4").ok();
}
