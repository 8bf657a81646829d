//! Real agent processes on real Redis servers, judged by what they answer.

#[path = "../support/mod.rs"]
mod support;

mod app_health;
mod check;
mod commands;
mod copies;
mod cron;
mod dev;
mod election;
mod faults;
mod floods;
mod garbage;
mod http;
mod hung_files;
mod identity;
mod job_control;
mod job_faults;
mod job_rollouts;
mod job_settings;
mod jobs;
mod kvrocks;
mod limits;
mod locks;
mod log;
mod manual;
mod members;
mod once;
mod pod_watch;
mod rank;
mod reload;
mod rollout;
mod run;
mod schedule;
mod security;
mod settings;
mod shards;
mod standby;
mod tls;
mod topologies;
mod workers;
