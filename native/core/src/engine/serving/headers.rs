//! Mends the replies whose status tonic would lose.

use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};
use tonic::body::Body;
use tonic::{Code, Status};

/// How the message starts for a proxy's refusal of a request's size.
pub(super) const TOO_LARGE: &str = "HTTP 413";

pub(super) fn mend(response: Response<Body>) -> Response<Body> {
    let (mut head, body) = response.into_parts();
    // A proxy sends a page, which tonic would read as a message.
    if head.status != StatusCode::OK && !head.headers.contains_key(Status::GRPC_STATUS) {
        head.headers.insert(Status::GRPC_STATUS, HeaderValue::from(code_of(head.status) as i32));
        set_message(&mut head.headers, &format!("HTTP {}", head.status));
    }
    mend_message(&mut head.headers);
    let body = body.map_frame(|mut frame| {
        frame.trailers_mut().into_iter().for_each(mend_message);
        frame
    });
    Response::from_parts(head, Body::new(body))
}

fn code_of(status: StatusCode) -> Code {
    match status.as_u16() {
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        413 => Code::ResourceExhausted,
        429 | 502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    }
}

/// TensorFlow quotes a row's bytes, and Serving may cut a character. Tonic takes only UTF-8.
fn mend_message(headers: &mut HeaderMap) {
    if let Some(sent) = headers.remove(Status::GRPC_MESSAGE) {
        set_message(headers, &percent_decode(sent.as_bytes()).decode_utf8_lossy());
    }
    // We have no use for them, and tonic panics on damaged ones.
    headers.remove(Status::GRPC_STATUS_DETAILS);
}

fn set_message(headers: &mut HeaderMap, text: &str) {
    let encoded = percent_encode(text.as_bytes(), NON_ALPHANUMERIC).to_string();
    headers.extend(HeaderValue::try_from(encoded).map(|value| (Status::GRPC_MESSAGE, value)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxys_page_becomes_a_status() {
        let status = |code: u16| {
            let page = Response::builder().status(code).body(Body::new("<html>".to_owned()));
            Status::from_header_map(mend(page.unwrap()).headers())
        };
        assert!(status(200).is_none());
        let down = status(502).unwrap();
        assert_eq!((down.code(), down.message()), (Code::Unavailable, "HTTP 502 Bad Gateway"));
        assert!(status(413).unwrap().message().starts_with(TOO_LARGE));
    }
}
