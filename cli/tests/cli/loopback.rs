//! Real etcd and kube-apiserver processes on loopback. Each is killed when its value is dropped.

// Tests and benchmarks share this file, and each uses a part of it.
#![allow(dead_code)]

use std::{
    fs::{self, File},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use kube::config::{KubeConfigOptions, Kubeconfig};
use lbaddr::store::EtcdStore;
use tempfile::TempDir;

const ADMIN_TOKEN: &str = "loopback-admin";
const START_LIMIT: Duration = Duration::from_secs(180);

/// Distinct ports that nothing listened on a moment ago. They are below the ephemeral ones, so that no outgoing
/// connection takes one before its server starts, or while it restarts.
pub(crate) fn free_ports<const N: usize>() -> [u16; N] {
    let bind = || TcpListener::bind(("127.0.0.1", rand::random_range(10_000..30_000))).ok();
    let listeners = [(); N].map(|()| (0..1000).find_map(|_| bind()).expect("no port is free"));
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

/// A program from `PATH`, with none of the developer's settings or proxies.
fn tool(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(name);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.env("HOME", folder).current_dir(folder).stdin(Stdio::null());
    command
}

fn spawn(command: &mut Command) -> Child {
    let name = command.get_program().to_owned();
    command.spawn().unwrap_or_else(|error| panic!("cannot run {name:?}: {error}; see scripts/interop"))
}

/// Runs a command to its end, and returns its stdout if it succeeded and its stderr if not.
pub(crate) fn capture(command: &mut Command) -> Result<String, String> {
    let output = spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped())).wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

fn openssl(folder: &Path, arguments: &str) {
    capture(tool("openssl", folder).args(arguments.split(' '))).unwrap();
}

/// A server process that can be killed and started again.
struct Process {
    command: Command,
    port: u16,
    log: PathBuf,
    child: Option<Child>,
}

impl Process {
    fn start(command: Command, port: u16, folder: &Path) -> Self {
        let mut process = Self { command, port, log: folder.join(format!("{port}.log")), child: None };
        process.resume();
        process
    }

    fn resume(&mut self) {
        self.kill();
        let log = File::create(&self.log).unwrap();
        self.child = Some(spawn(self.command.stdout(log.try_clone().unwrap()).stderr(log)));
    }

    fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            // It may have ended by itself.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    fn wait_until(&mut self, mut is_ready: impl FnMut() -> bool) {
        let started = Instant::now();
        while !(TcpStream::connect(("127.0.0.1", self.port)).is_ok() && is_ready()) {
            let running = self.child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none());
            if !running || started.elapsed() > START_LIMIT {
                let log = fs::read_to_string(&self.log).unwrap_or_default();
                panic!("{:?} did not become ready:\n{log}", self.command.get_program());
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// An etcd cluster of one or more members.
pub(crate) struct Etcd {
    members: Vec<Process>,
    tls: bool,
    folder: TempDir,
}

impl Etcd {
    pub(crate) fn start() -> Self {
        Self::with_flags(&[])
    }

    pub(crate) fn with_flags(flags: &[&str]) -> Self {
        Self::launch(1, false, flags)
    }

    pub(crate) fn with_members(count: usize) -> Self {
        Self::launch(count, false, &[])
    }

    /// One member that demands a client certificate. See [`Self::file`].
    pub(crate) fn with_tls() -> Self {
        Self::launch(1, true, &[])
    }

    fn launch(count: usize, tls: bool, flags: &[&str]) -> Self {
        let mut etcd = Self { members: Vec::new(), tls, folder: tempfile::tempdir().unwrap() };
        if tls {
            make_certificates(etcd.folder.path());
        }
        let ports = free_ports::<10>();
        let (client_ports, peer_ports) = ports[..2 * count].split_at(count);
        let peer = |member: usize| format!("http://127.0.0.1:{}", peer_ports[member]);
        let peers: Vec<_> = (0..count).map(|member| format!("m{member}={}", peer(member))).collect();
        for (member, &port) in client_ports.iter().enumerate() {
            let mut command = tool("etcd", etcd.folder.path());
            command.args(["--name", &format!("m{member}"), "--initial-cluster", &peers.join(",")]);
            command.args([
                "--listen-client-urls",
                &etcd.url(port),
                "--advertise-client-urls",
                &etcd.url(port),
            ]);
            command.args([
                "--listen-peer-urls",
                &peer(member),
                "--initial-advertise-peer-urls",
                &peer(member),
            ]);
            if tls {
                command.args(["--cert-file=server.crt", "--key-file=server.key"]);
                command.args(["--trusted-ca-file=ca.crt", "--client-cert-auth"]);
            }
            command.args(flags);
            etcd.members.push(Process::start(command, port, etcd.folder.path()));
        }
        (0..count).for_each(|member| etcd.wait_for(member));
        etcd
    }

    fn url(&self, port: u16) -> String {
        format!("{}://127.0.0.1:{port}", if self.tls { "https" } else { "http" })
    }

    fn wait_for(&mut self, member: usize) {
        let mut health = self.etcdctl(member);
        health.args(["endpoint", "health"]);
        self.members[member].wait_until(|| capture(&mut health).is_ok());
    }

    /// Each member's `HOST:PORT`.
    pub(crate) fn endpoints(&self) -> Vec<String> {
        self.members.iter().map(|member| format!("127.0.0.1:{}", member.port)).collect()
    }

    /// The value for `--store`.
    pub(crate) fn store(&self) -> String {
        format!("etcd://{}", self.endpoints().join(","))
    }

    /// A new connection, without TLS.
    pub(crate) fn connect(&self) -> Arc<EtcdStore> {
        Arc::new(EtcdStore::builder(self.endpoints()).build().unwrap())
    }

    /// With TLS: `ca.crt`, `client.crt` or `client.key`.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// etcdctl, pointed at one member.
    pub(crate) fn etcdctl(&self, member: usize) -> Command {
        let mut command = tool("etcdctl", self.folder.path());
        command.args(["--endpoints", &self.url(self.members[member].port)]);
        if self.tls {
            command.args(["--cacert=ca.crt", "--cert=client.crt", "--key=client.key"]);
        }
        command
    }

    fn status(&self, member: usize) -> Option<serde_json::Value> {
        let text = capture(self.etcdctl(member).args(["endpoint", "status", "--write-out=json"])).ok()?;
        Some(serde_json::from_str::<serde_json::Value>(&text).unwrap()[0]["Status"].take())
    }

    /// Goes up by one with each write.
    pub(crate) fn revision(&self) -> u64 {
        self.status(0).unwrap()["header"]["revision"].as_u64().unwrap()
    }

    pub(crate) fn leader(&self) -> usize {
        let leads = |status: serde_json::Value| status["header"]["member_id"] == status["leader"];
        let running = (0..self.members.len()).filter(|member| self.members[*member].child.is_some());
        // A busy machine may start an election at any moment.
        let started = Instant::now();
        let mut asked = running.cycle().take_while(|_| started.elapsed() < START_LIMIT);
        asked.find(|member| self.status(*member).is_some_and(leads)).expect("etcd has no leader")
    }

    pub(crate) fn kill(&mut self, member: usize) {
        self.members[member].kill();
    }

    /// Kills a member if it runs, and starts it with the same ports and data.
    pub(crate) fn restart(&mut self, member: usize) {
        self.members[member].resume();
        self.wait_for(member);
    }
}

fn make_certificates(folder: &Path) {
    const NEW: &str = "req -x509 -newkey rsa:2048 -nodes -days 2";
    openssl(folder, &format!("{NEW} -subj /CN=ca -keyout ca.key -out ca.crt"));
    for name in ["server", "client"] {
        let signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
        let named = format!("-subj /CN={name} -addext subjectAltName=IP:127.0.0.1");
        openssl(folder, &format!("{NEW} {signed} {named} -keyout {name}.key -out {name}.crt"));
    }
}

/// A kube-apiserver with RBAC, and an etcd of its own.
pub(crate) struct ApiServer {
    process: Process,
    pub etcd: Etcd,
    folder: TempDir,
}

impl ApiServer {
    /// `flags` come last. The Service range is 10.0.0.0/24 unless they name one.
    pub(crate) fn start(flags: &[&str]) -> Self {
        let (etcd, folder, [port]) = (Etcd::start(), tempfile::tempdir().unwrap(), free_ports());
        openssl(folder.path(), "genrsa -out sa.key 2048");
        fs::write(folder.path().join("tokens.csv"), format!("{ADMIN_TOKEN},admin,1,system:masters\n"))
            .unwrap();

        let mut command = tool("kube-apiserver", folder.path());
        command.arg(format!("--etcd-servers=http://{}", etcd.endpoints()[0]));
        command.arg(format!("--secure-port={port}")).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
            "--service-account-issuer=https://127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
        ]);
        command.args(flags);

        let mut server = Self { process: Process::start(command, port, folder.path()), etcd, folder };
        server.kubeconfig_for("admin", ADMIN_TOKEN);
        server.wait();
        server
    }

    /// The Service `kubernetes` appears a moment after readiness, and takes a cluster IP.
    fn wait(&mut self) {
        let mut probes = ["/readyz", "/api/v1/namespaces/default/services/kubernetes"].map(|path| {
            let mut probe = self.kubectl();
            probe.args(["get", "--raw", path]);
            probe
        });
        self.process.wait_until(|| probes.iter_mut().all(|probe| capture(probe).is_ok()));
    }

    /// The ids of its two processes, and their folders.
    pub(crate) fn traces(&self) -> (Vec<u32>, [&Path; 2]) {
        let children = [&self.process, &self.etcd.members[0]].into_iter().flat_map(|process| &process.child);
        (children.map(Child::id).collect(), [self.folder.path(), self.etcd.folder.path()])
    }

    /// The administrator's kubeconfig.
    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("admin.kubeconfig")
    }

    /// Writes a kubeconfig for another token, such as one from `kubectl create token`.
    pub(crate) fn kubeconfig_for(&self, user: &str, token: &str) -> PathBuf {
        let config = serde_json::json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "loopback",
            "contexts": [{"name": "loopback", "context": {"cluster": "loopback", "user": user}}],
            "users": [{"name": user, "user": {"token": token}}],
            "clusters": [{"name": "loopback", "cluster": {
                "server": format!("https://127.0.0.1:{}", self.process.port),
                "certificate-authority": self.folder.path().join("certs/apiserver.crt"),
            }}],
        });
        let path = self.folder.path().join(format!("{user}.kubeconfig"));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// kubectl, as the administrator.
    pub(crate) fn kubectl(&self) -> Command {
        let mut command = tool("kubectl", self.folder.path());
        command.arg("--kubeconfig").arg(self.kubeconfig());
        command
    }

    /// A client for the administrator.
    pub(crate) async fn client(&self) -> kube::Client {
        client_for(&self.kubeconfig()).await
    }

    pub(crate) fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills the server if it runs, and starts it with the same port, certificate and etcd.
    pub(crate) fn restart(&mut self) {
        self.process.resume();
        self.wait();
    }
}

/// A client for a kubeconfig file, whatever the developer's own settings are.
pub(crate) async fn client_for(kubeconfig: &Path) -> kube::Client {
    let file = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    config.try_into().unwrap()
}
