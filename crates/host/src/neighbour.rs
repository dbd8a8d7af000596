//! ARP and IPv6's neighbour discovery: who has an address, and that this machine has it now.

use std::{
    io::{self, Read},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6},
    os::fd::AsRawFd,
    time::{Duration, Instant},
};

use nix::sys::socket::LinkAddr;
use socket2::{Domain, Protocol, Socket, Type};

pub type Mac = [u8; 6];

const ARP: u16 = 0x0806;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
/// An advertisement's flag that has it replace what a neighbour has cached.
const OVERRIDE: u8 = 0x20;
/// A question is asked twice, and each time gets this long.
const TIMEOUT: Duration = Duration::from_millis(100);

/// A broadcast frame with a request. Without a sender it only asks, and with its target as sender it only tells.
fn arp(mac: Mac, sender: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    let request = [0, 1, 8, 0, 6, 4, 0, 1];
    [&[0xff; 6][..], &mac, &ARP.to_be_bytes(), &request, &mac, &sender.octets(), &[0; 6], &target.octets()].concat()
}

/// The kernel fills the checksum in.
fn discovery(kind: u8, mac: Mac, target: Ipv6Addr) -> Vec<u8> {
    let (flags, option) = if kind == ADVERTISEMENT { (OVERRIDE, 2) } else { (0, 1) };
    [&[kind, 0, 0, 0, flags, 0, 0, 0][..], &target.octets(), &[option, 1], &mac].concat()
}

/// The machine that says in this packet that it has `address`.
fn claimant(packet: &[u8], address: IpAddr) -> Option<Mac> {
    match address {
        IpAddr::V4(address) => {
            packet.get(22..28).filter(|_| packet.get(28..32) == Some(&address.octets()))?.try_into().ok()
        }
        IpAddr::V6(address) => {
            let is_about = packet.first() == Some(&ADVERTISEMENT) && packet.get(8..24) == Some(&address.octets());
            is_about.then(|| packet.get(26..32).and_then(|it| it.try_into().ok()).unwrap_or_default())
        }
    }
}

pub struct Wire {
    socket: Socket,
    index: u32,
    mac: Mac,
    address: IpAddr,
}

impl Wire {
    pub fn open(link: &LinkAddr, address: IpAddr) -> io::Result<Self> {
        let (index, mac) = (link.ifindex() as u32, link.addr().unwrap_or_default());
        let socket = if address.is_ipv4() {
            let socket = Socket::new(Domain::PACKET, Type::RAW, Some(i32::from(ARP.to_be()).into()))?;
            nix::sys::socket::bind(socket.as_raw_fd(), link)?;
            socket
        } else {
            let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
            socket.bind_device_by_index_v6(index.try_into().ok())?;
            socket.set_multicast_loop_v6(false)?;
            // A neighbour believes only what no router can have passed on.
            socket.set_multicast_hops_v6(255)?;
            socket
        };
        socket.set_write_timeout(Some(TIMEOUT))?;
        Ok(Self { socket, index, mac, address })
    }

    fn multicast(&self, packet: &[u8], group: Ipv6Addr) -> io::Result<usize> {
        self.socket.send_to(packet, &SocketAddrV6::new(group, 0, 0, self.index).into())
    }

    pub fn announce(&self) -> io::Result<()> {
        match self.address {
            IpAddr::V4(it) => self.socket.send(&arp(self.mac, it, it)),
            IpAddr::V6(it) => {
                self.multicast(&discovery(ADVERTISEMENT, self.mac, it), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1))
            }
        }
        .map(drop)
    }

    /// Another machine that has the address.
    pub fn ask(&self) -> io::Result<Option<Mac>> {
        let mut packet = [0; 128];
        for _ in 0..2 {
            match self.address {
                IpAddr::V4(it) => self.socket.send(&arp(self.mac, Ipv4Addr::UNSPECIFIED, it))?,
                IpAddr::V6(it) => {
                    let [.., high, low] = it.segments();
                    let solicited = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00 | high, low);
                    self.multicast(&discovery(SOLICITATION, self.mac, it), solicited)?
                }
            };
            let start = Instant::now();
            while let Some(left) = TIMEOUT.checked_sub(start.elapsed()).filter(|it| it.as_millis() > 0) {
                self.socket.set_read_timeout(Some(left))?;
                let Ok(length) = (&self.socket).read(&mut packet) else { continue };
                if let Some(other) = claimant(&packet[..length], self.address).filter(|it| *it != self.mac) {
                    return Ok(Some(other));
                }
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_announcement_is_a_claim_and_a_question_is_none() {
        let (mac, v4, v6) =
            ([2, 0, 0, 0, 0, 7], Ipv4Addr::new(192, 0, 2, 1), Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1));
        for (address, claim, question) in [
            (v4.into(), arp(mac, v4, v4), arp(mac, Ipv4Addr::UNSPECIFIED, v4)),
            (v6.into(), discovery(ADVERTISEMENT, mac, v6), discovery(SOLICITATION, mac, v6)),
        ] {
            assert_eq!([claimant(&claim, address), claimant(&question, address)], [Some(mac), None]);
            assert!((0..24).all(|length| claimant(&claim[..length], address).is_none()));
        }
        assert_eq!(claimant(&arp(mac, v4, v4), [192, 0, 2, 2].into()), None);
    }
}
