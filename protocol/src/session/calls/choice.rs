//! The carrier of each call. Under `auto`, a job on the switch sends a call over the mesh where its
//! topology says so.

use super::{Calls, Pool};
use crate::mesh::Mesh;
use crate::session::route::Carrier;
use crate::work::Joint;

pub struct Choice {
    pub carrier: Carrier,
    /// The pool's reducers share the call.
    pub is_spread: bool,
    /// All ranks are known to choose alike.
    pub is_ready: bool,
}

impl Choice {
    fn of(carrier: Carrier) -> Self {
        Self { carrier, is_spread: false, is_ready: true }
    }
}

impl Calls {
    /// The way of call `number`. The choice between the mesh's two carriers
    /// must not depend on the pool, which ranks lose at different times.
    pub(super) fn choose(&self, joint: &Joint, number: u64, mesh: &mut Mesh) -> Choice {
        let may_use_mesh = self.is_auto || self.grants.switches > 1;
        let is_agreed = if may_use_mesh { mesh.is_agreed_for(number) } else { Some(false) };
        let Joint::Call(call) = joint else { return Choice::of(Carrier::Direct) };
        let (carrier, load) = self.topology.without_switch(call, self.served.shape());
        let lease = match &self.pool {
            Pool::None => return Choice::of(carrier),
            Pool::Switch(lease) | Pool::Abandoned(lease, _) if is_agreed != Some(false) => lease,
            _ => return Choice::of(Carrier::Pool),
        };
        let (shape, is_spread) = (lease.worker.schedule.shape(), lease.spreads(call));
        let leaves_pool = match lease.is_on_servers {
            true => self.topology.beats_servers(call, load, shape, is_spread),
            false => self.topology.beats_switch(call, load, shape),
        };
        match self.is_auto && leaves_pool {
            true => Choice { carrier, is_spread: false, is_ready: is_agreed.is_some() },
            false => Choice {
                carrier: Carrier::Pool,
                is_spread,
                is_ready: is_agreed.is_some() || !is_spread,
            },
        }
    }
}
