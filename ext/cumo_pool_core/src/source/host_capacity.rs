//! How much host memory this process can have, its cgroups included.

use crate::base::Capacity;
use crate::base::size::{KIB, MAX_BLOCK};
use std::fs::read_to_string;
use std::path::Path;

/// Where a cgroup version keeps its limit, its usage, and the page cache that it can drop.
struct Layout {
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    cache: &'static str,
}

const LAYOUTS: [Layout; 2] = [
    Layout { controller: "", limit: "memory.max", usage: "memory.current", cache: "inactive_file" },
    Layout {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cache: "total_inactive_file",
    },
];

pub fn measure() -> Capacity {
    measure_under(Path::new("/"))
}

fn measure_under(root: &Path) -> Capacity {
    let meminfo = read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    let bytes = |name| field(&meminfo, name).map_or(MAX_BLOCK, |kib| kib * KIB);
    let mut capacity = Capacity { free: bytes("MemAvailable:"), total: bytes("MemTotal:") };
    for line in read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        for layout in LAYOUTS.iter().filter(|layout| controllers.split(',').any(|name| name == layout.controller)) {
            let mount = root.join("sys/fs/cgroup").join(layout.controller);
            for folder in Path::new(group.trim_start_matches('/')).ancestors() {
                if let Some(group) = layout.read(&mount.join(folder)) {
                    capacity = Capacity { free: capacity.free.min(group.free), total: capacity.total.min(group.total) };
                }
            }
        }
    }
    capacity
}

impl Layout {
    fn read(&self, folder: &Path) -> Option<Capacity> {
        let number = |name| read_to_string(folder.join(name)).ok()?.trim().parse::<u64>().ok();
        let total = number(self.limit).filter(|&limit| limit < MAX_BLOCK)?;
        let cache = read_to_string(folder.join("memory.stat")).ok().and_then(|stat| field(&stat, self.cache));
        let used = number(self.usage).unwrap_or(0).saturating_sub(cache.unwrap_or(0));
        Some(Capacity { free: total.saturating_sub(used), total })
    }
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines()
        .map(str::split_whitespace)
        .find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_parent_cgroup_bounds_the_machine() {
        let root = std::env::temp_dir().join(format!("cumo_pool_capacity_{}", std::process::id()));
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        };
        write("proc/meminfo", "MemTotal: 1000 kB\nMemAvailable: 800 kB\n");
        assert_eq!(measure_under(&root), Capacity { free: 800 * KIB, total: 1000 * KIB });
        write("proc/self/cgroup", "0::/app/web\n");
        write("sys/fs/cgroup/app/web/memory.max", "max\n");
        write("sys/fs/cgroup/app/memory.max", "5000\n");
        write("sys/fs/cgroup/app/memory.current", "3000\n");
        write("sys/fs/cgroup/app/memory.stat", "anon 1\ninactive_file 1000\n");
        assert_eq!(measure_under(&root), Capacity { free: 3000, total: 5000 });
        fs::remove_dir_all(&root).unwrap();
    }
}
