//! Random services that live in Consul alone, and the snapshots that turn them back.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use lab::{Consul, Folder, Http, Launch};
use parking_lot::Mutex;
use serde_json::json;

use crate::foreign;
use crate::insist::{call, insist};
use crate::referee::Referee;

const MOST_SERVICES: usize = 20;

pub struct Catalog {
    api: Http,
    referee: Arc<Referee>,
    folder: Folder,
    /// Held during each write, so that a snapshot always matches the model.
    model: Mutex<Model>,
}

struct Model {
    dice: Rng,
    serial: u32,
    names: BTreeSet<String>,
    in_snapshot: BTreeSet<String>,
    /// Names that a snapshot brought back, so that a late removal of their imports is no mistake.
    returned: BTreeSet<String>,
}

impl Catalog {
    pub fn new(consul: &Consul, referee: &Arc<Referee>, dice: Rng) -> Self {
        let catalog = Self {
            api: consul.api.clone(),
            referee: Arc::clone(referee),
            folder: Folder::new("snapshot"),
            model: Mutex::new(Model {
                dice,
                serial: 0,
                names: BTreeSet::new(),
                in_snapshot: BTreeSet::new(),
                returned: BTreeSet::new(),
            }),
        };
        for _ in 0..MOST_SERVICES {
            catalog.change();
        }
        catalog
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.model.lock().names.clone()
    }

    pub fn change(&self) {
        let model = &mut *self.model.lock();
        let leaving = model.names.iter().nth(model.dice.usize(..MOST_SERVICES)).cloned();
        let (path, body) = if let Some(name) = leaving {
            model.names.remove(&name);
            ("/v1/catalog/deregister", json!({"Node": Consul::MACHINE, "ServiceID": name}))
        } else {
            model.serial += 1;
            let name = format!("vm-{}", model.serial);
            let body = json!({"Node": Consul::MACHINE, "Address": "192.0.2.200", "Service": {"Service": name}});
            model.names.insert(name);
            ("/v1/catalog/register", body)
        };
        self.protect(model);
        call(&self.api, "PUT", path, Some(&body));
    }

    pub fn save_snapshot(&self, consul: &Consul) {
        let model = &mut *self.model.lock();
        self.snapshot(consul, "save");
        model.in_snapshot.clone_from(&model.names);
    }

    pub fn restore_snapshot(&self, consul: &Consul) {
        let model = &mut *self.model.lock();
        model.returned.extend(&model.in_snapshot - &model.names);
        model.names.clone_from(&model.in_snapshot);
        self.protect(model);
        self.snapshot(consul, "restore");
    }

    fn protect(&self, model: &Model) {
        let steady = model.names.difference(&model.returned).cloned();
        self.referee.protect_imports(steady.chain(foreign::IMPORTED.map(String::from)).collect());
    }

    /// Asks the leader itself, since Consul 1.7 fails to forward a snapshot.
    fn snapshot(&self, consul: &Consul, verb: &str) {
        insist("Consul handles a snapshot", || {
            let leader = consul.leader().ok_or("no leader")?;
            let output = Launch::new(format!("/proc/{}/exe", consul.servers[leader].id()))
                .args(["snapshot", verb, &self.folder.file("snapshot")])
                .env("CONSUL_HTTP_ADDR", consul.api_of(leader).base())
                .env("CONSUL_HTTP_TOKEN", &consul.root_token)
                .run();
            (output.code == Some(0)).then_some(()).ok_or(output.stderr)
        });
    }
}
