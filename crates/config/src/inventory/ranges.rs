//! The pods' and the Services' ranges against the list of nodes.

use super::{Machine, Reader};
use crate::{Host, Problem, validate};

impl Reader {
    pub(super) fn check_ranges(&mut self, machines: &[Machine]) {
        let (networking, flags) =
            (self.shared.cluster.networking.clone(), self.shared.cluster.controller_manager.extra_args.clone());
        for (pods, range) in networking.pod_subnet.iter().flat_map(|pods| pods.iter().map(move |range| (pods, range))) {
            let bits =
                validate::node_mask(*pods, range, &flags).and_then(|(_, mask)| mask?.checked_sub(range.prefix_len()));
            if let Some(room) =
                bits.and_then(|bits| 1_usize.checked_shl(bits.into())).filter(|room| *room < machines.len())
            {
                let message =
                    format!("{range} has a range for only {room} of the {} nodes; use a wider one", machines.len());
                self.error("services.kube-controller.cluster_cidr", message);
            }
        }
        let named =
            [("service_cluster_ip_range", Some(networking.service_subnet)), ("cluster_cidr", networking.pod_subnet)];
        for Machine { internal_address, address_key: (key, at), .. } in machines {
            let Host::Address(address) = internal_address else { continue };
            for (name, ranges) in named {
                let around = ranges.iter().flat_map(|ranges| ranges.iter()).find(|range| range.contains(address));
                let message = around.map(|range| format!("{address} is inside the {name}, {range}"));
                self.warnings.extend(message.map(|message| Problem::new(&self.found.file, *at, key, message)));
            }
        }
    }
}
