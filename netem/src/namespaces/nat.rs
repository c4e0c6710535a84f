//! A site's NAT: the kernel's own, set up through nftables on the site's router.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    namespace::Namespace,
    wiring::{self, UPLINK},
};
use crate::{
    error::{Error, Result},
    network::Nat,
};

struct PublicAddress {
    router: Arc<Namespace>,
    site: usize,
    generation: usize,
}

impl PublicAddress {
    /// Masquerading forgets the mappings of an address when that is deleted.
    fn change(&mut self) -> Result<()> {
        let [old, new] = [0, 1].map(|step| wiring::nat_address(self.site, self.generation + step));
        self.router.ip(&format!("address add {new}/32 dev {UPLINK}\naddress del {old}/32 dev {UPLINK}\n"))?;
        self.generation += 1;
        Ok(())
    }
}

pub(super) struct KernelNat {
    address: Arc<Mutex<PublicAddress>>,
    /// The thread that changes the address on schedule, and the sender whose end stops it.
    schedule: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl KernelNat {
    pub(super) fn start(router: &Arc<Namespace>, site: usize, nat: Nat) -> Result<Self> {
        router.ip(&format!("address add {}/32 dev {UPLINK}\n", wiring::nat_address(site, 0)))?;
        let subnet = wiring::subnet(site);
        let rules = format!(
            "table ip garua {{
                chain outbound {{
                    type nat hook postrouting priority 100;
                    oifname {UPLINK} ip daddr != {subnet} masquerade random
                }}
                chain unasked {{
                    type filter hook prerouting priority 0;
                    iifname {UPLINK} ip saddr != {subnet} ct state new,invalid drop
                }}
            }}\n"
        );
        router.run("nft", &["-f", "-"], &rules)?;
        for kind in ["udp_timeout", "udp_timeout_stream", "tcp_timeout_established"] {
            router.set_sysctl(
                &format!("netfilter/nf_conntrack_{kind}"),
                nat.timeout.as_secs_f64().ceil() as u64,
            )?;
        }
        let address = Arc::new(Mutex::new(PublicAddress { router: Arc::clone(router), site, generation: 0 }));
        let schedule = nat.change_every.map(|period| schedule(Arc::clone(&address), period)).transpose()?;
        Ok(Self { address, schedule })
    }

    pub(super) fn change_address(&self) -> Result<()> {
        self.address.lock().change()
    }
}

fn schedule(
    address: Arc<Mutex<PublicAddress>>,
    period: Duration,
) -> Result<(mpsc::Sender<()>, JoinHandle<()>)> {
    let (stop, stopped) = mpsc::channel();
    let thread = thread::Builder::new().name("netem-nat".to_owned()).spawn(move || {
        while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
            if let Err(error) = address.lock().change() {
                return tracing::error!("a NAT no longer changes its address: {error}");
            }
        }
    });
    Ok((stop, thread.map_err(Error::system("start a NAT's thread"))?))
}

impl Drop for KernelNat {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.schedule.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}
