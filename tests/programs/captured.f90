! Arguments by reference and by value, for --args.
module solver
contains
  function step(n, dt, field, label, fast, extra) result(total)
    integer, intent(in) :: n
    real(8), intent(in) :: dt, field(n)
    character(*), intent(in) :: label
    integer, value :: fast
    integer, intent(in), optional :: extra
    real(8) :: total
    total = dt * sum(field) + len_trim(label) + fast
    if (present(extra)) total = total + extra
  end function
end module

program main
  use solver
  real(8) :: field(3) = [1, 2, 3]
  print *, step(3, 0.5d0, field, "ab", 7)
  print *, step(2, 0.25d0, field, "a", 1, 10)
end program
