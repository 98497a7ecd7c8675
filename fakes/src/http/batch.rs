//! The batch endpoint, which gcloud uses whenever a command makes several requests at once.

use axum::{
    Router,
    body::{self, Body},
    extract::State,
    http::{HeaderMap, Request, StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures::future::try_join_all;
use tower::ServiceExt;

use super::reply::broken_connection;

const MAX_PARTS: usize = 1000;
/// A reply is JSON on one line, so it cannot hold a line that starts with this.
const BOUNDARY: &str = "batch_reply";

struct Part {
    id: String,
    request: Request<Body>,
}

/// Hands each part to `api` as a request of its own.
pub(super) async fn serve(State(api): State<Router>, headers: HeaderMap, body: String) -> Response {
    let Some(parts) = split(&headers, &body).filter(|parts| parts.len() <= MAX_PARTS) else {
        return (StatusCode::BAD_REQUEST, "A batch is multipart/mixed, with at most 1000 requests.\n")
            .into_response();
    };
    match try_join_all(parts.into_iter().map(|part| answer(api.clone(), part))).await {
        Ok(replies) => {
            let content_type = [(CONTENT_TYPE, format!("multipart/mixed; boundary={BOUNDARY}"))];
            (content_type, format!("{}--{BOUNDARY}--\r\n", replies.concat())).into_response()
        }
        Err(_) => broken_connection(),
    }
}

fn split(headers: &HeaderMap, body: &str) -> Option<Vec<Part>> {
    let (_, boundary) = headers.get(CONTENT_TYPE)?.to_str().ok()?.split_once("boundary=")?;
    let delimiter = format!("\n--{}", boundary.split(';').next()?.trim_matches('"'));
    let body = format!("\n{}", body.replace("\r\n", "\n"));
    body.split(&delimiter).skip(1).take_while(|part| !part.starts_with("--")).map(read_part).collect()
}

/// A part is MIME headers, a blank line, and then a whole HTTP request.
fn read_part(part: &str) -> Option<Part> {
    let (mime_headers, request) = part.split_once("\n\n")?;
    let mut named = mime_headers.lines().filter_map(|line| line.split_once(':'));
    let id = named.find(|(name, _)| name.eq_ignore_ascii_case("content-id")).map_or("", |(_, id)| id);
    let (head, body) = request.split_once("\n\n").unwrap_or((request, ""));
    let mut words = head.split_whitespace();
    let request =
        Request::builder().method(words.next()?).uri(words.next()?).body(body.trim().to_owned().into());
    Some(Part { id: id.trim_matches([' ', '<', '>']).into(), request: request.ok()? })
}

async fn answer(api: Router, Part { id, request }: Part) -> Result<String, axum::Error> {
    let Ok(response) = api.oneshot(request).await;
    let status = response.status();
    let body = body::to_bytes(response.into_body(), usize::MAX).await?;
    Ok(format!(
        "--{BOUNDARY}\r\nContent-Type: application/http\r\nContent-ID: <response-{id}>\r\n\r\n\
         HTTP/1.1 {status}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n{}\r\n",
        String::from_utf8_lossy(&body)
    ))
}
