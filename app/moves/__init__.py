"""Planning transfers of servers, holding their room, and following them in the mirror."""
