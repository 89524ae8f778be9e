fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Defines `ruby_gte_3_3` and its kin.
    rb_sys_env::activate()?;
    // Cumo's import slots point into this library until the process ends.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    Ok(())
}
