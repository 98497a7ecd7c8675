//! Where tokens come from, and where they must never go.

use std::{
    env, fs,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use lbaddr::compute::{
    AddressService, ApplicationDefault, Client, Error, ErrorKind::*, Result, Token, TokenSource,
};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use super::script::{Reply, Script, address, link, ok, text};
use crate::support::fails;

const SECRET: &str = "ya29.not-a-real-token";
const IN_CHILD: &str = "LBADDR_TEST_IN_CHILD";

fn bearers(script: &Script) -> Vec<String> {
    script.seen().into_iter().filter_map(|mut seen| seen.headers.remove("authorization")).collect()
}

/// Runs the current test again in a process of its own, since the environment and the logger are global.
/// There, the metadata server and every proxy are `stub`. Returns what it printed.
async fn rerun_in_child(stub: &Script, credentials: Option<String>) -> String {
    let home = TempDir::new().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    child.env_clear().env(IN_CHILD, "1").env("HOME", home.path());
    child.envs(env::vars().filter(|(name, _)| name.starts_with("SSL_CERT_")));
    child.envs(
        ["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"]
            .map(|name| (name, stub.address.to_string())),
    );
    child.envs(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name, format!("http://{}", stub.address))));
    if let Some(credentials) = credentials {
        let path = home.path().join("credentials.json");
        fs::write(&path, credentials).unwrap();
        child.env("GOOGLE_APPLICATION_CREDENTIALS", path);
    }
    let output = child.output().await.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    printed
}

fn is_parent() -> bool {
    env::var_os(IN_CHILD).is_none()
}

fn grant(token: &str, seconds: u64) -> Reply {
    ok(json!({ "access_token": token, "token_type": "Bearer", "expires_in": seconds }))
}

fn user_credentials(stub: &Script) -> Option<String> {
    let credentials = json!({
        "type": "authorized_user", "client_id": "id", "client_secret": "hush-hush", "refresh_token": "long-lived",
        "quota_project_id": "billing", "token_uri": format!("http://{}/token", stub.address),
    });
    Some(credentials.to_string())
}

async fn api_and_default_client() -> (Script, Client) {
    let api = Script::start([address(json!({}))]).await;
    let client = api.builder().token(ApplicationDefault::new()).build().unwrap();
    (api, client)
}

#[tokio::test]
async fn a_token_is_in_no_log_error_or_debug_output_and_passes_no_proxy() {
    if is_parent() {
        let proxy = Script::start([text(403, "")]).await;
        let printed = rerun_in_child(&proxy, None).await;
        assert!(
            printed.contains("retrying") && printed.contains("[token]") && !printed.contains(SECRET),
            "{printed}"
        );
        return assert_eq!(proxy.summary(), "");
    }
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).init();
    let echo = |status| text(status, format!("<html>Authorization: Bearer {SECRET}</html>"));
    let api = Script::start([echo(502), echo(400)]).await;
    let token = Token::new(format!("{SECRET}\n"));
    let client = api.builder().token(token.clone()).build().unwrap();
    let error = client.get_address(&link()).await.unwrap_err();
    println!("{error} {error:?} {client:?} {token:?}");
    assert!(bearers(&api) == [(); 2].map(|()| format!("Bearer {SECRET}")));
}

#[test]
fn a_token_is_refused_for_plain_http_to_another_machine() {
    let build = |endpoint: &str| {
        Client::builder().endpoint(endpoint.parse().unwrap()).token(Token::new(SECRET)).build()
    };
    for endpoint in ["http://192.0.2.1/", "http://compute.example/", "http://localhost.example/"] {
        fails(build(endpoint), Invalid, "plain HTTP");
    }
    build("http://localhost:1/").unwrap();
}

#[tokio::test]
async fn a_source_is_asked_before_each_attempt_and_its_outages_are_retried() {
    struct Counting(AtomicUsize);
    #[async_trait::async_trait]
    impl TokenSource for Counting {
        async fn token(&self) -> Result<Token> {
            match self.0.fetch_add(1, Ordering::Relaxed) {
                0 => Err(Error::new(Unavailable, "down")),
                3 => Err(Error::new(Unauthenticated, "revoked")),
                count => Ok(Token::new(format!("token-{count}"))),
            }
        }
    }
    let api = Script::start([text(503, ""), address(json!({}))]).await;
    let client = api.builder().token(Counting(AtomicUsize::new(0))).build().unwrap();
    client.get_address(&link()).await.unwrap();
    assert!(!fails(client.delete_address(&link()).await, Unauthenticated, "revoked").is_outcome_unknown());
    assert_eq!(bearers(&api), ["Bearer token-1", "Bearer token-2"]);
}

#[tokio::test]
async fn default_credentials_are_cached_and_refreshed_before_they_expire() {
    if is_parent() {
        let oauth = Script::start([grant("first", 3600), grant("second", 3600)]).await;
        rerun_in_child(&oauth, user_credentials(&oauth)).await;
        assert!(oauth.seen().iter().all(|seen| seen.body.contains("long-lived")));
        return assert_eq!(oauth.summary(), "POST token, POST token");
    }
    let (api, client) = api_and_default_client().await;
    client.get_address(&link()).await.unwrap();
    client.get_address(&link()).await.unwrap();
    assert_eq!(bearers(&api), ["Bearer first"; 2]);
    assert_eq!(api.seen()[0].headers["x-goog-user-project"], "billing");

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(3500)).await;
    tokio::time::resume();
    let refreshed = async {
        while bearers(&api).last().unwrap() != "Bearer second" {
            client.get_address(&link()).await.unwrap();
        }
    };
    tokio::time::timeout(Duration::from_secs(90), refreshed)
        .await
        .expect("a new token before the old one ends");
}

#[tokio::test]
async fn the_metadata_server_is_the_last_resort_and_is_not_asked_for_plain_http() {
    if is_parent() {
        let metadata = Script::start([grant("from-metadata", 3600)]).await;
        rerun_in_child(&metadata, None).await;
        return assert_eq!(metadata.summary(), "GET token");
    }
    let (api, client) = api_and_default_client().await;
    api.client().get_address(&link()).await.unwrap();
    client.get_address(&link()).await.unwrap();
    assert_eq!((api.seen().len(), bearers(&api)), (2, vec!["Bearer from-metadata".into()]));
}

#[tokio::test]
async fn refused_credentials_are_named_as_the_cause_and_tried_afresh() {
    if is_parent() {
        let oauth =
            Script::start([text(400, json!({ "error": "invalid_grant" })), grant("mended", 3600)]).await;
        let printed = rerun_in_child(&oauth, user_credentials(&oauth)).await;
        return assert!(!printed.contains("long-lived") && !printed.contains("hush-hush"), "{printed}");
    }
    let (api, client) = api_and_default_client().await;
    println!("{:?}", fails(client.get_address(&link()).await, Unauthenticated, "invalid_grant"));
    client.get_address(&link()).await.unwrap();
    assert_eq!(bearers(&api), ["Bearer mended"]);
}

#[tokio::test]
async fn a_damaged_credentials_file_fails_before_any_request() {
    if is_parent() {
        let stub = Script::start([text(404, "")]).await;
        rerun_in_child(&stub, Some("{ not json".into())).await;
        return assert_eq!(stub.summary(), "");
    }
    let (api, client) = api_and_default_client().await;
    fails(client.get_address(&link()).await, Unauthenticated, "Application Default Credentials");
    assert_eq!(api.summary(), "");
}
