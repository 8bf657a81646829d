//! Just enough of an HTTP client to control each byte and each connection.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use serde_json::Value;

use super::PATIENCE;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HashMap<String, String>,
    pub text: String,
    pub json: Value,
}

impl Response {
    #[track_caller]
    pub fn token(&self) -> u64 {
        assert_eq!(self.status, 200, "{self:?}");
        self.headers["tenure-token"].parse().unwrap()
    }
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn connect(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(2 * PATIENCE))?;
        Ok(Self(BufReader::with_capacity(1024, stream)))
    }

    /// `line` is the method and path. Each of `headers` ends its own line.
    pub fn send(&mut self, line: &str, headers: &str, body: &str) -> io::Result<()> {
        let request =
            format!("{line} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        self.0.get_mut().write_all(request.as_bytes())
    }

    /// Reads a response, but not the chunks of a streamed one.
    pub fn receive(&mut self) -> io::Result<Response> {
        let (line, headers, text) = self.message()?;
        let status = line.split(' ').nth(1).and_then(|status| status.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Response { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }

    /// The first line, headers and body of a request or a response.
    pub fn message(&mut self) -> io::Result<(String, HashMap<String, String>, String)> {
        let (first, mut headers) = (self.line()?, HashMap::new());
        while let Some((name, value)) = self.line()?.split_once(": ") {
            headers.insert(name.to_lowercase(), value.to_owned());
        }
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body)?;
        Ok((first, headers, String::from_utf8_lossy(&body).into()))
    }

    pub fn ask(&mut self, line: &str) -> io::Result<Response> {
        self.send(line, "", "")?;
        self.receive()
    }

    /// The next chunk of a stream, or none at its end.
    pub fn chunk(&mut self) -> Option<String> {
        let size = usize::from_str_radix(&self.line().ok()?, 16).ok().filter(|size| *size > 0)?;
        let mut chunk = vec![0; size + 2];
        self.0.read_exact(&mut chunk).ok()?;
        Some(String::from_utf8_lossy(&chunk[..size]).into())
    }

    /// The JSON in the next line or event.
    pub fn next(&mut self) -> Option<Value> {
        std::iter::from_fn(|| self.chunk())
            .find_map(|chunk| serde_json::from_str(chunk.trim_start_matches("data: ")).ok())
    }

    #[track_caller]
    pub fn next_where(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        let start = std::time::Instant::now();
        std::iter::from_fn(|| self.next())
            .take_while(|_| start.elapsed() < PATIENCE)
            .find(wanted)
            .expect("the stream ended first")
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        match self.0.read_line(&mut line)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(line.trim_end().into()),
        }
    }
}
