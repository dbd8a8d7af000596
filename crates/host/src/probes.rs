//! Single packets that try the network: echoes of several sizes, and a DNS query to one server.

use std::{
    io::{self, Read},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use kadm_plan::{Result, network::Path};
use socket2::{Domain, Protocol, Socket, Type};

use crate::{error::failure, network};

/// The MTUs that networks and their tunnels usually have.
const USUAL: [u32; 14] = [9000, 1500, 1492, 1480, 1460, 1450, 1440, 1420, 1400, 1380, 1350, 1280, 1200, 576];
const TRIES: usize = 3;
const TIMEOUT: Duration = Duration::from_millis(400);

fn towards(server: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_read_timeout(Some(2 * TIMEOUT))?;
    socket.connect(server).map(|()| socket)
}

pub fn source_address(to: IpAddr) -> Option<IpAddr> {
    Some(towards((to, 9).into()).ok()?.local_addr().ok()?.ip())
}

/// A request whose packet has this size, and that has the size as its sequence number.
fn echo_request(is_ipv4: bool, id: u16, size: u16) -> Vec<u8> {
    let (kind, header) = if is_ipv4 { (8, 20) } else { (128, 40) };
    let sum = u32::from(u16::from_be_bytes([kind, 0])) + u32::from(id) + u32::from(size);
    let folded = (sum & 0xffff) + (sum >> 16);
    let checksum = !((folded & 0xffff) + (folded >> 16)) as u16;
    let mut packet = [[kind, 0], checksum.to_be_bytes(), id.to_be_bytes(), size.to_be_bytes()].concat();
    packet.resize(usize::from(size) - header, 0);
    packet
}

/// None if no echo comes back. The kernel splits what it knows to be too large, so only a silent loss shows.
pub fn echo(address: IpAddr) -> Option<Path> {
    let own = source_address(address)?;
    let (interface, mtu, id) = (network::interface(own)?, network::mtu(own)?.min(9216), std::process::id() as u16);
    let (domain, protocol, reply) =
        if address.is_ipv4() { (Domain::IPV4, Protocol::ICMPV4, 0) } else { (Domain::IPV6, Protocol::ICMPV6, 129) };
    let socket = Socket::new(domain, Type::RAW, Some(protocol)).ok()?;
    socket.connect(&SocketAddr::new(address, 0).into()).ok()?;
    socket.set_read_timeout(Some(TIMEOUT)).ok()?;
    let (mut passed, mut packet) = (0, [0; 128]);
    for _ in 0..TRIES {
        let sizes = Vec::from_iter([mtu].into_iter().chain(USUAL).filter(|it| (passed + 1..=mtu).contains(it)));
        sizes.iter().for_each(|size| drop(socket.send(&echo_request(address.is_ipv4(), id, *size as u16))));
        // The peer may be sending other messages all the time.
        for _ in 0..4 * sizes.len() {
            let Ok(length) = (&socket).read(&mut packet) else { break };
            let header = if address.is_ipv4() { usize::from(packet[0] & 15) * 4 } else { 0 };
            if let Some([kind, _, _, _, a, b, c, d, ..]) = packet.get(header..length)
                && (*kind, [*a, *b]) == (reply, id.to_be_bytes())
            {
                passed = passed.max(u16::from_be_bytes([*c, *d]).into());
            }
            if passed >= mtu {
                return Some(Path { interface, mtu, passed: mtu });
            }
        }
    }
    (passed > 0).then_some(Path { interface, mtu, passed })
}

/// Whether the DNS server knows a name. The error's message goes on from the server's name.
pub fn lookup(server: SocketAddr, name: &str) -> Result<()> {
    let labels = name.split('.').flat_map(|it| [it.len() as u8].into_iter().chain(it.bytes()));
    let query =
        Vec::from_iter([b'k', b'a', 1, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(labels).chain([0, 0, 1, 0, 1]));
    let ask = |_| {
        let (socket, mut answer) = (towards(server).ok()?, [0; 512]);
        socket.send(&query).ok()?;
        socket.recv(&mut answer).ok().filter(|length| *length >= 12).map(|_| answer[3] & 15)
    };
    match (0..TRIES).find_map(ask) {
        Some(0) => Ok(()),
        Some(code) => Err(failure(format!("does not know {name} (response code {code})"))),
        None => Err(failure("does not answer")),
    }
}
