//! Moves data through the nixl-sys crate to and from a C process, which uses Towline's own API.
//! The two swap metadata and serialised lists over the child's standard streams.

use nixl_sys::{
    Agent, MemType, MemoryRegion, NixlRegistration, OptArgs, RegDescList, SystemStorage,
    XferDescList, XferOp,
};
use std::error::Error;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

const BLOCK: usize = 32 * 1024;
const BLOCKS: usize = 64;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn receive(from: &mut impl Read) -> Outcome<Vec<u8>> {
    let mut size = [0; 8];
    from.read_exact(&mut size)?;
    let mut bytes = vec![0; usize::from_le_bytes(size)];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn send(to: &mut impl Write, bytes: &[u8]) -> Outcome<()> {
    to.write_all(&bytes.len().to_le_bytes())?;
    Ok(to.write_all(bytes)?)
}

fn main() -> Outcome<()> {
    let path = std::env::args().nth(1).ok_or("give the C partner's path")?;
    let mut partner = Command::new(path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut to_partner = partner.stdin.take().ok_or("no pipe")?;
    let mut from_partner = partner.stdout.take().ok_or("no pipe")?;

    let agent = Agent::new("rust")?;
    let (_, params) = agent.get_plugin_params("UCX")?;
    agent.create_backend("UCX", &params)?;
    let mut storage = SystemStorage::new(BLOCKS * BLOCK)?;
    storage.register(&agent, None)?;
    let peer = agent.load_remote_md(&receive(&mut from_partner)?)?;

    // What C wrote must parse, and be what the crate writes itself.
    let bytes = receive(&mut from_partner)?;
    let regions = RegDescList::deserialize(&bytes)?;
    assert_eq!(regions.get(0)?.metadata, b"kv\0cache");
    assert_eq!(regions.serialize()?, bytes);
    let bytes = receive(&mut from_partner)?;
    let remote = XferDescList::deserialize(&bytes)?;
    assert_eq!(remote.len()?, BLOCKS);
    assert_eq!(remote.serialize()?, bytes);

    let base = unsafe { storage.as_ptr() } as usize;
    let mut local = XferDescList::new(MemType::Dram)?;
    for block in 0..BLOCKS {
        local.add_desc(base + block * BLOCK, BLOCK, 0);
    }
    let run = |op, message: &[u8]| -> Outcome<()> {
        let mut args = OptArgs::new()?;
        args.set_has_notification(true)?;
        args.set_notification_message(message)?;
        let request = agent.create_xfer_req(op, &local, &remote, &peer, Some(&args))?;
        agent.post_xfer_req(&request, None)?;
        while !agent.get_xfer_status(&request)?.is_success() {}
        Ok(())
    };
    run(XferOp::Read, b"read")?;
    for (block, bytes) in storage.as_slice().chunks(BLOCK).enumerate() {
        assert!(bytes.iter().all(|&byte| usize::from(byte) == 2 * block));
    }
    storage.memset(0xee);
    run(XferOp::Write, b"written")?;

    // Now the partner reads our memory, by lists that the crate serialised.
    let mut files = RegDescList::new(MemType::File)?;
    files.add_desc_with_meta(1, 2, 3, b"rw:/some/path");
    storage.memset(0x77);
    send(&mut to_partner, &agent.get_local_md()?)?;
    send(&mut to_partner, &files.serialize()?)?;
    send(&mut to_partner, &local.serialize()?)?;
    assert!(partner.wait()?.success());
    println!("Rust and C moved {BLOCKS} blocks each way and read each other's lists");
    Ok(())
}
