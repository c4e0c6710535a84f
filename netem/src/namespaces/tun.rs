//! Shaping in user space: each router's uplink is a TUN device, and the link model lies between them.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::{
    fs::OFlags,
    ioctl::{Opcode, Updater, ioctl, opcode},
};

use super::{
    namespace::Namespace,
    wiring::{self, UPLINK},
};
use crate::{
    error::{Error, Result},
    link::MTU_BYTES,
    model::WanModel,
    network::Network,
    pump::{Pump, Switch},
};

const TUNSETIFF: Opcode = opcode::write::<std::ffi::c_int>(b'T', 202);
const IFF_TUN: u16 = 0x0001;
const IFF_NO_PI: u16 = 0x1000;
/// What the kernel keeps for a reader that the scheduler holds up.
const DEVICE_QUEUE_PACKETS: usize = 10_000;

/// The kernel's `struct ifreq`.
#[repr(C, align(8))]
struct InterfaceRequest {
    name: [u8; 16],
    flags: u16,
    rest: [u8; 22],
}

#[allow(unsafe_code)]
fn open_uplink() -> io::Result<File> {
    let device = File::options()
        .read(true)
        .write(true)
        .custom_flags(OFlags::NONBLOCK.bits() as i32)
        .open("/dev/net/tun")?;
    let mut request = InterfaceRequest { name: [0; 16], flags: IFF_TUN | IFF_NO_PI, rest: [0; 22] };
    request.name[..UPLINK.len()].copy_from_slice(UPLINK.as_bytes());
    // SAFETY: TUNSETIFF reads and writes one `struct ifreq`, which is 40 bytes at most. `request` is that
    // long, lives through the call, and is valid whatever bytes the kernel leaves in it.
    unsafe { ioctl(&device, Updater::<TUNSETIFF, InterfaceRequest>::new(&mut request)) }?;
    Ok(device)
}

pub(super) struct TunSwitch {
    /// One a site.
    uplinks: Vec<File>,
    pub(super) model: WanModel<Vec<u8>>,
}

pub(super) fn start(network: &Network, routers: &[Arc<Namespace>]) -> Result<Pump<TunSwitch>> {
    let (mut uplinks, mut watched) = (Vec::new(), Vec::new());
    for (site, router) in routers.iter().enumerate() {
        let uplink = router.enter(open_uplink).map_err(Error::system("open /dev/net/tun"))?;
        watched.push(OwnedFd::from(uplink.try_clone().map_err(Error::system("open /dev/net/tun"))?));
        uplinks.push(uplink);
        let route = wiring::route("default", UPLINK);
        router.ip(&format!("link set {UPLINK} txqueuelen {DEVICE_QUEUE_PACKETS}\n{route}"))?;
        wiring::detour_inside(router, site, UPLINK, UPLINK)?;
    }
    Pump::start(TunSwitch { uplinks, model: WanModel::new(network.clone()) }, watched)
}

impl Switch for TunSwitch {
    fn receive(&mut self, site: usize, start: Instant) -> bool {
        let mut buffer = [0; MTU_BYTES];
        let Ok(length) = self.uplinks[site].read(&mut buffer) else { return false };
        let packet = &buffer[..length.min(MTU_BYTES)];
        if let Some(to) = wiring::destination_site(packet) {
            self.model.send(start.elapsed(), site, to, packet.len(), packet.to_vec());
        }
        true
    }

    fn deliver(&mut self, now: Duration) -> Option<Duration> {
        while let Some(arrival) = self.model.poll(now) {
            if self.uplinks[arrival.to].write(&arrival.packet).is_err() {
                self.model.count_dropped(arrival.from, arrival.to, arrival.bytes);
            }
        }
        self.model.next_deadline()
    }
}
