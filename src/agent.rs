//! Puts the agent's parts together, and takes them down in order.

use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::config::reload::Reloader;
use crate::config::{JobSources, Settings, host_name};
use crate::health::{Fitness, Standby};
use crate::http::{Api, Listen, Port, Scope, Server};
use crate::kubernetes::{LabelsFile, OwnPod};
use crate::leases::{Backend, Leases};
use crate::metrics::Metrics;
use crate::redis;
use crate::services::{Identity, Services, Vital};

/// How long an exiting agent waits for the API server to take its last Event.
const LAST_EVENT: Duration = Duration::from_millis(500);

/// Runs until a signal has been obeyed. An error is for the operator to read.
pub async fn run(settings: Settings, options: redis::Options, job_sources: JobSources) -> Result<(), String> {
    let mut signalled = stop_signals()?;
    // Also with no file to reload, as the default for this signal is to die without a release.
    let _sighup = listen_for(SignalKind::hangup())?;
    raise_descriptor_limit();
    let (app_listeners, listen) = bind("--listen", settings.listen, Scope::Loopback)?;
    let (metrics_listeners, metrics_listen) = bind("--metrics-listen", settings.metrics_listen, Scope::Everywhere)?;
    let (group, id) = (options.group.clone(), options.holder.clone());
    info!(election = group, id, listen, metrics_listen, version = env!("CARGO_PKG_VERSION"), "started");

    let seed = getrandom::u64().map_err(|cause| format!("cannot get random numbers: {cause}"))?;
    let metrics = Metrics::new().map_err(|cause| format!("cannot set up metrics: {cause}"))?;
    let renewals = metrics.clone();
    let (leases, driver) = Leases::new(Backend::Redis(options), seed, move |took| renewals.renewed(took));
    let labels =
        settings.pod_labels.clone().map(LabelsFile::read).transpose().map_err(|why| format!("--pod-labels: {why}"))?;
    let (pod, watch_failure) = match settings.own_pod(&group).and_then(OwnPod::connect).transpose() {
        Ok(pod) => (pod.map(Rc::new), None),
        Err(reason) => {
            warn!(reason, "not using the Kubernetes API");
            (None, Some(reason))
        }
    };
    let standby = Standby::new(settings.standby, labels.as_ref().and_then(|labels| labels.standby));
    if standby.is_on() {
        info!(reason = standby.source(), "on standby");
    }
    let fitness = Fitness::new(settings.lease, settings.app_probe.is_some(), pod.is_some(), standby);
    fitness.watch_failure.replace(watch_failure);
    let (priority, release_on_delete) = (settings.priority.into(), settings.release_on_delete);
    let services =
        Services::new(leases, fitness, Identity { group, id, host_name: host_name(), priority, release_on_delete });
    let Services { fitness, election, jobs, .. } = &*services;
    let api = Rc::new(Api::new(services.clone(), metrics));

    let mut vital: Vec<Vital> = vec![("the Redis driver", driver.boxed_local())];
    vital.extend(services.membership());
    vital.extend([
        ("the app's listener", Server::new(Port::App, app_listeners).serve(api.clone()).boxed_local()),
        ("the metrics listener", Server::new(Port::Metrics, metrics_listeners).serve(api).boxed_local()),
    ]);
    vital.push(("the heap's trimmer", crate::heap::trim().boxed_local()));
    if let Some(probe) = settings.app_probe {
        let (fitness, election) = (fitness.clone(), election.clone());
        vital.push(("the app probe", async move { probe.run(&fitness, &election).await }.boxed_local()));
    }
    if let Some(pod) = pod.clone() {
        let (fitness, election) = (fitness.clone(), election.clone());
        vital.push(("the pod watch", async move { pod.run(&fitness, &election).await }.boxed_local()));
    }
    if let Some(labels) = labels {
        let (pod, fitness) = (pod.clone(), fitness.clone());
        vital
            .push(("the reader of labels", async move { labels.follow(pod.as_deref(), &fitness).await }.boxed_local()));
    }
    if let Some(reloader) = Reloader::start(job_sources, jobs.clone())? {
        vital.push(("the config reloader", reloader.run().boxed_local()));
    }

    // As a task, it queues a release before the driver, woken by the same event, can send a call without it.
    let lifetime = spawn_local(take_part(services.clone(), pod));
    let signals = async {
        signalled().await;
        info!(reason = "a signal", "shutting down");
        fitness.update("", |condition| condition.signalled = true);
        signalled().await;
    };
    tokio::select! {
        _ = lifetime => Ok(()),
        () = signals => Err("stopped at once by a second signal".into()),
        name = first_to_end(vital) => Err(format!("{name} stopped unexpectedly")),
    }
}

/// Stands for leadership until the agent is signalled, then finishes its work and leaves the group.
async fn take_part(services: Rc<Services>, pod: Option<Rc<OwnPod>>) {
    let Services { leases, fitness, jobs, shards, work, .. } = &*services;
    let (report, transitions) = mpsc::channel(16);
    let events = pod.map(|pod| spawn_local(async move { pod.record_events(transitions).await }));
    // A full queue means a slow API server, which must not hold up the election.
    services.campaign(move |transition| _ = report.try_send(transition)).await;
    fitness.wait_for(|condition| !condition.outlives_signal()).await;
    jobs.drain().await;
    shards.drain().await;
    work.ended().await;
    leases.leave().await;
    if let Some(events) = events {
        let _ = timeout(LAST_EVENT, events).await;
    }
    info!("stopped");
}

/// Each call of the result waits for SIGTERM or SIGINT.
pub fn stop_signals() -> Result<impl AsyncFnMut(), String> {
    let (mut terminate, mut interrupt) = (listen_for(SignalKind::terminate())?, listen_for(SignalKind::interrupt())?);
    Ok(async move || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} })
}

fn listen_for(kind: SignalKind) -> Result<Signal, String> {
    signal(kind).map_err(|cause| format!("cannot handle signals: {cause}"))
}

/// An agent that has lost a part must not stay Ready.
async fn first_to_end(vital: Vec<Vital>) -> &'static str {
    select_all(vital.into_iter().map(|(name, task)| spawn_local(task).map(move |_| name))).await.0
}

pub fn bind(flag: &str, listen: Listen, scope: Scope) -> Result<(Vec<tokio::net::TcpListener>, String), String> {
    let bound = listen.bind(scope).and_then(|listeners| Ok((listeners[0].local_addr()?.to_string(), listeners)));
    let (address, listeners) =
        bound.map_err(|cause| format!("cannot listen on {listen}: {cause}; choose another with {flag}"))?;
    Ok((listeners, address))
}

/// Each held lock has a connection, and the usual soft limit is 1,024.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, the listeners allow fewer connections.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_death_of_any_vital_task_is_reported() {
        let vital: Vec<Vital> =
            vec![("sound", std::future::pending().boxed_local()), ("dead", async { panic!() }.boxed_local())];
        assert_eq!(tokio::task::LocalSet::new().run_until(first_to_end(vital)).await, "dead");
    }
}
