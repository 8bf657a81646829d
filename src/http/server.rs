//! Accepts connections, and keeps idle or slow ones from crowding out the rest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use http_body_util::Either;
use hyper::header::CONNECTION;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Version};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{self, AbortHandle, spawn_local};
use tokio::time::sleep;

use super::reply::Frames;
use super::streaming::Socket;
use super::{Api, Port};
use crate::locks::MOST_HELD_OPEN;

/// The request line and headers together.
const LARGEST_HEAD: usize = 16 * 1024;
/// A connection has one tick for its first request's headers.
const TICK: Duration = Duration::from_secs(10);
/// Longer than HTTP clients keep an unused connection, so that they close first.
const IDLE_TICKS: u32 = 60;
const MOST_ON_APP_PORT: usize = MOST_HELD_OPEN + 4096;
const MOST_ON_METRICS_PORT: usize = 256;
/// For Redis, the app's probe and jobs, and the Kubernetes API.
const SPARE_DESCRIPTORS: usize = 256;

#[derive(Default)]
struct Activity {
    served: Cell<u64>,
    /// A request is being answered, or the last answer is a stream.
    busy: Cell<bool>,
    is_last_request: Cell<bool>,
}

type Connections = RefCell<BTreeMap<u64, (Rc<Activity>, AbortHandle)>>;

/// One port. Its listeners share one allowance of connections.
pub struct Server {
    port: Port,
    listeners: Vec<TcpListener>,
    connections: Connections,
    accepted: Cell<u64>,
}

impl Server {
    pub fn new(port: Port, listeners: Vec<TcpListener>) -> Rc<Self> {
        Rc::new(Self { port, listeners, connections: Connections::default(), accepted: Cell::new(0) })
    }

    /// Never ends.
    pub async fn serve(self: Rc<Self>, api: Rc<Api>) {
        let most = allowance(self.port);
        loop {
            let accepts = self.listeners.iter().map(|listener| Box::pin(listener.accept()));
            let Ok((stream, _)) = futures_util::future::select_all(accepts).await.0 else {
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            if self.connections.borrow().len() >= most {
                if !evict(&self.connections, self.port) {
                    continue;
                }
                // Lets the evicted one close, and a newcomer be served before it is the oldest.
                tokio::task::yield_now().await;
            }
            let (id, activity) = (self.accepted.replace(self.accepted.get() + 1), Rc::new(Activity::default()));
            let (server, api, its_activity) = (self.clone(), api.clone(), activity.clone());
            let task = spawn_local(async move {
                connection(stream, server.port, api, its_activity).await;
                server.connections.borrow_mut().remove(&id);
            });
            self.connections.borrow_mut().insert(id, (activity, task.abort_handle()));
        }
    }

    /// Closes every connection but the one that `spared` serves.
    pub fn close_connections(&self, spared: task::Id) {
        for (_, (_, task)) in self.connections.borrow_mut().extract_if(.., |_, (_, task)| task.id() != spared) {
            task.abort();
        }
    }
}

fn allowance(port: Port) -> usize {
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
    let usable = usize::try_from(descriptors).unwrap_or(usize::MAX).saturating_sub(SPARE_DESCRIPTORS).max(64);
    let on_metrics_port = MOST_ON_METRICS_PORT.min(usable / 4);
    if port == Port::Metrics { on_metrics_port } else { MOST_ON_APP_PORT.min(usable - on_metrics_port) }
}

/// Closes the oldest idle connection. On the metrics port, where none holds a lock, any will do.
fn evict(connections: &Connections, port: Port) -> bool {
    let mut connections = connections.borrow_mut();
    let idle = connections.iter().find(|(_, (activity, _))| !activity.busy.get());
    let victim = idle.or(connections.first_key_value().filter(|_| port == Port::Metrics)).map(|(id, _)| *id);
    victim.and_then(|id| connections.remove(&id)).map(|(_, task)| task.abort()).is_some()
}

async fn connection(stream: TcpStream, port: Port, api: Rc<Api>, activity: Rc<Activity>) {
    let mut socket = Socket::new(stream);
    // Boxed, so that a stream does not keep the room.
    while let Some(frames) = Box::pin(answer_requests(&mut socket, port, &api, &activity)).await {
        if socket.carry_on(frames).await.is_err() || activity.is_last_request.get() {
            return;
        }
        activity.busy.set(false);
    }
}

fn asks_to_close(headers: &HeaderMap) -> bool {
    let mut options = headers.get_all(CONNECTION).iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    options.any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"))
}

/// Returns the rest of the last response, if that is a stream which has to wait.
async fn answer_requests(socket: &mut Socket, port: Port, api: &Api, activity: &Activity) -> Option<Frames> {
    let handover = &socket.handover.clone();
    let service = service_fn(|request| async move {
        activity.busy.set(true);
        activity.is_last_request.set(asks_to_close(request.headers()));
        let takes_chunks = request.version() == Version::HTTP_11;
        let response = api.answer(port, request).await;
        activity.busy.set(matches!(response.body(), Either::Right(_)));
        activity.served.update(|served| served + 1);
        Ok::<_, Infallible>(if takes_chunks { handover.lend(response) } else { response })
    });
    // One timer a connection is cheaper than hyper's one a request.
    let neglected = async {
        let mut served = activity.served.get();
        let mut quiet_ticks = if served == 0 { IDLE_TICKS - 1 } else { 0 };
        while quiet_ticks < IDLE_TICKS {
            sleep(TICK).await;
            let active = activity.busy.get() || activity.served.get() != served;
            (served, quiet_ticks) = (activity.served.get(), if active { 0 } else { quiet_ticks + 1 });
        }
    };
    let io = TokioIo::new(&mut *socket);
    let mut serving = http1::Builder::new().max_buf_size(LARGEST_HEAD).writev(false).serve_connection(io, service);
    // It needs no waker: only `serving` can change the answer, and that is polled just before.
    let handed_over = poll_fn(|_| handover.take_back().map_or(Poll::Pending, Poll::Ready));
    let frames = tokio::select! {
        biased;
        _ = &mut serving => return None,
        frames = handed_over => frames,
        () = neglected => return None,
    };
    let unanswered = serving.into_parts().read_buf;
    socket.put_back(&unanswered);
    Some(frames)
}
