//! Carries on a streamed response without hyper.
//!
//! hyper keeps two buffers of 8 KiB for as long as it has a connection, and each held lock is one. So it sends
//! a stream's head and first lines, and is dropped as soon as the stream has to wait. It starts afresh for the next request.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::poll_fn;
use http_body_util::{Either, StreamBody};
use hyper::body::Frame;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

use super::reply::{Frames, Response};

const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Progress {
    #[default]
    Sending,
    /// The stream has nothing more for now.
    Waiting,
    /// And hyper has passed all that it was given to the socket.
    Flushed,
}

/// Lends one connection's stream to hyper, and takes it back.
#[derive(Default)]
pub struct Handover {
    frames: RefCell<Option<Frames>>,
    progress: Cell<Progress>,
}

impl Handover {
    /// Only for a response that is sent in chunks, as a stream is over HTTP/1.1. Any other passes unchanged.
    pub fn lend(self: &Rc<Self>, mut response: Response) -> Response {
        let Either::Right(body) = response.body_mut() else { return response };
        let loan = Loan(self.clone());
        let lent = StreamBody::new(poll_fn(move |context| loan.poll_next(context)).boxed_local());
        self.frames.replace(Some(std::mem::replace(body, lent).boxed_local()));
        self.progress.set(Progress::Sending);
        response
    }

    /// The rest of the stream, once hyper can be dropped with nothing lost.
    pub fn take_back(&self) -> Option<Frames> {
        self.frames.borrow_mut().take_if(|_| self.progress.get() == Progress::Flushed)
    }
}

/// hyper's hold on the stream.
struct Loan(Rc<Handover>);

impl Loan {
    fn poll_next(&self, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let next = self.0.frames.borrow_mut().as_mut().expect("hyper is not polled again").poll_next_unpin(context);
        self.0.progress.update(|progress| match (&next, progress) {
            (Poll::Ready(_), _) => Progress::Sending,
            (Poll::Pending, Progress::Flushed) => Progress::Flushed,
            (Poll::Pending, _) => Progress::Waiting,
        });
        next
    }
}

impl Drop for Loan {
    /// A stream that hyper is done with, as for `HEAD`, must let go of what it holds.
    fn drop(&mut self) {
        self.0.frames.take();
    }
}

/// A caller's connection, which outlives each of hyper's.
pub struct Socket {
    stream: TcpStream,
    /// Requests that were sent behind a streamed one, and that hyper had read but not answered.
    unread: Bytes,
    pub handover: Rc<Handover>,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, unread: Bytes::new(), handover: Rc::default() }
    }

    pub fn put_back(&mut self, read: &[u8]) {
        self.unread = [read, &self.unread].concat().into();
    }

    /// Sends the rest of a stream. Fails if the caller hangs up first.
    pub async fn carry_on(&mut self, mut frames: Frames) -> io::Result<()> {
        let (mut reader, mut writer) = self.stream.split();
        let sending = async {
            while let Some(Ok(frame)) = frames.next().await {
                // An empty chunk would end the response.
                if let Some(data) = frame.data_ref().filter(|data| !data.is_empty()) {
                    writer.write_all(&[format!("{:X}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()).await?;
                }
            }
            writer.write_all(LAST_CHUNK).await
        };
        let mut next_byte = [0];
        // Behind a further request, only a failed write shows that the caller has gone.
        tokio::select! {
            biased;
            Ok(0) | Err(_) = reader.peek(&mut next_byte) => Err(io::ErrorKind::ConnectionAborted.into()),
            result = sending => result,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(context, into);
        }
        let length = self.unread.len().min(into.remaining());
        into.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    /// hyper flushes the socket only once its own buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.handover.progress.get() == Progress::Waiting {
            self.handover.progress.set(Progress::Flushed);
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
