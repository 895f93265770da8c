"""What `?` shows."""

HELP = """\
| Lanes | |
|---|---|
| `←` `→` `tab`, click | Go to another lane. In the roster, `↑` `↓` |
| `↑` `↓` `pgup` `end`, wheel | Scroll a lane. At its end it follows again |
| `enter`, double click | Zoom. `esc` goes back |
| `d` | Unfold thinking, arguments and results |
| `t` `l` `i` | Timeline; team log; portfolio records |
| | |
| **The run** | |
| `a` | Answer the requests that wait |
| `g` | List and withdraw what is always allowed |
| `p` `x` `r` | Pause, cancel, resume. All work is kept |
| `m` `f` | Send a follow-up; fork from a step |
| `o` `c` `s` | Open, copy or save the answer |
| `esc` | All runs. This one goes on |
| | |
| **A request** | |
| `y` `n` `e` `r` | Approve, reject, edit, or reply for the tool |
| `A` | Allow this member this tool for this run |
| `←` `→` `esc` | Another request; leave them for later |
| | |
| **Anywhere** | |
| `ctrl+t` | Light or dark |
| `q` `ctrl+q` | Pause and quit. Press again not to wait |
"""
