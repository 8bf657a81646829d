//! An API server with one pod, whose state the test sets. `tests/cluster` has the real one.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Port, preload};

#[derive(Clone, Default, PartialEq)]
pub struct Pod {
    pub is_unready: bool,
    pub has_crashed: bool,
    pub is_deleted: bool,
    pub standby_label: Option<&'static str>,
    /// Watches end, and new ones are refused.
    pub is_forbidden: bool,
    /// Watches are not answered yet.
    pub is_slow: bool,
    /// Watches end when this changes, and only that token is accepted.
    pub token_number: u32,
}

impl Pod {
    /// Its mesh proxy never starts, and that must not count.
    fn event(&self) -> Value {
        let state = if self.has_crashed { json!({"terminated": {"exitCode": 1}}) } else { json!({"running": {}}) };
        let mut metadata = json!({"name": "pod", "uid": "1", "labels": {}});
        if let Some(value) = self.standby_label {
            metadata["labels"]["tenure/standby"] = value.into();
        }
        if self.is_deleted {
            metadata["deletionTimestamp"] = "2027-01-01T00:00:00Z".into();
        }
        let status = json!({
            "conditions": [{"type": "Ready", "status": if self.is_unready { "False" } else { "True" }}],
            "containerStatuses": [{"name": "app", "started": !self.has_crashed, "state": state}],
        });
        let spec = json!({"containers": [{"name": "app"}, {"name": "istio-proxy"}], "restartPolicy": "Always"});
        json!({"type": "MODIFIED", "object": {"metadata": metadata, "spec": spec, "status": status}})
    }
}

#[derive(Default)]
struct Shared {
    pod: Mutex<Pod>,
    changed: Condvar,
}

pub struct ApiServer {
    port: Port,
    account: TempDir,
    shared: Arc<Shared>,
}

impl ApiServer {
    pub fn start(pod: Pod) -> Self {
        let (account, identity) =
            (TempDir::new().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
        for (file, text) in [("ca.crt", &*identity.cert.pem()), ("token", "token-0"), ("namespace", "test")] {
            std::fs::write(account.path().join(file), text).unwrap();
        }
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let config = tls_config(identity.cert.der().clone(), key);
        let (port, shared) = (Port::reserve(), Arc::new(Shared { pod: Mutex::new(pod), ..Shared::default() }));
        let (listener, served) = (port.listen(), shared.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (stream, served) =
                    (StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream), served.clone());
                std::thread::spawn(move || served.answer(BufReader::new(stream)));
            }
        });
        Self { port, account, shared }
    }

    /// Makes `command` run in this server's pod.
    pub fn admit(&self, mut command: Command) -> Command {
        command
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", self.port.number.to_string());
        command.env("LD_PRELOAD", &*preload::TOKEN_SHIM).env("SERVICE_ACCOUNT_FOLDER", self.account.path());
        command
    }

    pub fn remove_token(&self) {
        std::fs::remove_file(self.account.path().join("token")).unwrap();
    }

    pub fn rotate_token(&self) {
        self.change(|pod| {
            pod.token_number += 1;
            std::fs::write(self.account.path().join("token"), format!("token-{}\n", pod.token_number)).unwrap();
        });
    }

    pub fn trust_another_ca(&self) {
        let other = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        std::fs::write(self.account.path().join("ca.crt"), other.cert.pem()).unwrap();
    }

    pub fn change(&self, change: impl FnOnce(&mut Pod)) {
        change(&mut self.shared.pod.lock().unwrap());
        self.shared.changed.notify_all();
    }
}

pub fn tls_config(
    certificate: rustls::pki_types::CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
) -> Arc<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(Arc::new(tenure::tls::crypto()));
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(builder.with_single_cert(vec![certificate], key).unwrap())
}

impl Shared {
    fn answer(&self, mut stream: BufReader<impl std::io::Read + Write>) -> std::io::Result<()> {
        let head: Vec<_> = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let is_watch = head.first().is_some_and(|line| line.contains("watch=true"));
        let (stream, mut pod) =
            (stream.get_mut(), self.changed.wait_while(self.pod.lock().unwrap(), |pod| pod.is_slow).unwrap().clone());
        let token_number = pod.token_number;
        let is_authorized = head.contains(&format!("authorization: Bearer token-{token_number}"));
        if pod.is_forbidden || !is_watch || !is_authorized {
            let status = json!({"kind": "Status", "status": "Failure", "reason": "Forbidden", "code": 403}).to_string();
            return write!(stream, "HTTP/1.0 403 Forbidden\r\nContent-Length: {}\r\n\r\n{status}", status.len());
        }
        write!(stream, "HTTP/1.0 200 OK\r\n\r\n")?;
        while !pod.is_forbidden && pod.token_number == token_number {
            writeln!(stream, "{}", pod.event())?;
            stream.flush()?;
            pod = self.changed.wait_while(self.pod.lock().unwrap(), |now| *now == pod).unwrap().clone();
        }
        Ok(())
    }
}
