//! `/members`.

use hyper::StatusCode;
use serde_json::json;

use super::Call;
use super::reply::{self, Problem, Reply};
use crate::members::Members;

pub async fn list(members: &Members, call: Call) -> Reply {
    call.params.finish()?;
    Ok(reply::json(StatusCode::OK, &json!({"members": members.list().await.map_err(Problem::cannot_tell)?})))
}
