//! Tests of the plan alone, and of the real import controller on a paused clock.

mod controller;
mod declared;
mod endpoints;
mod health;
mod hidden;
mod installations;
mod instances;
mod limit;
mod obstacles;
mod own_pods;
mod planning;
mod ports;
mod ready;
mod sources;
